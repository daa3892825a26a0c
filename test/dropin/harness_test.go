package main

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"text/template"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

const runMain = "LASTCALL_TEST_RUN_MAIN"

// The test binary doubles as the operator, so both are built on the same controller-runtime.
func TestMain(m *testing.M) {
	if os.Getenv(runMain) != "" {
		main()
		return
	}
	os.Exit(testenv.Run(m))
}

// process is the operator as a child process, with the permissions and variables that its chart gives it.
type process struct {
	t   *testing.T
	api *kubernetes.Clientset // an administrator's

	namespace, dir                             string
	probeAddr, httpAddr, grpcAddr, webhookAddr string

	cmd  *exec.Cmd
	wait func() error
}

func start(t *testing.T, args ...string) *process {
	cfg := testenv.Config(t)
	cfg.QPS, cfg.WarningHandler = -1, rest.NoWarnings{}
	webhookPort := testenv.FreePort()
	p := &process{
		t: t, api: kubernetes.NewForConfigOrDie(cfg), namespace: testenv.Namespace(t), dir: t.TempDir(),
		probeAddr: "127.0.0.1:" + testenv.FreePort(), httpAddr: "127.0.0.1:" + testenv.FreePort(),
		grpcAddr: "127.0.0.1:" + testenv.FreePort(), webhookAddr: "127.0.0.1:" + webhookPort,
	}
	p.installChart()

	log := expect.Must(os.Create(filepath.Join(p.dir, "log")))
	defer log.Close()
	p.cmd = exec.CommandContext(t.Context(), os.Args[0], append(args,
		"--kubeconfig", testenv.Kubeconfig(t, "system:serviceaccount:"+p.namespace+":"+operatorName),
		"--namespace", p.namespace, "--cert-dir", p.dir, "--journal", filepath.Join(p.dir, "journal"),
		"--probe-address", p.probeAddr, "--http-address", p.httpAddr, "--grpc-address", p.grpcAddr, "--webhook-port", webhookPort,
	)...)
	p.cmd.Env = append(p.createPod(), runMain+"=1", "LASTCALL_TERMINATION_LOG="+filepath.Join(p.dir, "report"))
	p.cmd.Stdout, p.cmd.Stderr = log, log
	expect.NoError(t, os.WriteFile(filepath.Join(p.dir, "report"), nil, 0o600)) // as the kubelet does
	expect.NoError(t, p.cmd.Start())
	p.wait = sync.OnceValue(p.cmd.Wait)
	t.Cleanup(func() {
		_ = p.wait() // the end of the test's context has killed it
		if t.Failed() {
			t.Logf("the operator's log:\n%s", p.file("log"))
		}
	})
	expect.Eventually(t, "readiness", p.isReady)
	return p
}

// installChart does what Helm would. The chart uses nothing beyond Go's own templates.
func (p *process) installChart() {
	release := map[string]map[string]string{"Release": {"Name": operatorName, "Namespace": p.namespace}}
	var manifests bytes.Buffer
	for _, file := range template.Must(template.ParseGlob("chart/templates/*.yaml")).Templates() {
		manifests.WriteString("---\n")
		expect.NoError(p.t, file.Execute(&manifests, release))
	}
	path := filepath.Join(p.dir, "manifests.yaml")
	expect.NoError(p.t, os.WriteFile(path, manifests.Bytes(), 0o600))
	testenv.Kubectl(p.t, "--kubeconfig", testenv.Kubeconfig(p.t, "admin", "system:masters"), "apply", "-n", p.namespace, "-f", path)
}

// createPod makes the Deployment's Pod, and returns the variables that a kubelet would set in it.
func (p *process) createPod() (env []string) {
	deployment := expect.Must(p.api.AppsV1().Deployments(p.namespace).Get(p.t.Context(), operatorName, metav1.GetOptions{}))
	pod := expect.Must(p.api.CoreV1().Pods(p.namespace).Create(p.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: operatorName + "-"}, Spec: deployment.Spec.Template.Spec,
	}, metav1.CreateOptions{}))
	fields := map[string]string{"metadata.name": pod.Name, "metadata.namespace": pod.Namespace}
	for _, variable := range pod.Spec.Containers[0].Env {
		if variable.ValueFrom != nil {
			variable.Value = fields[variable.ValueFrom.FieldRef.FieldPath]
		}
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env
}

func (p *process) isReady() bool {
	resp, err := http.Get("http://" + p.probeAddr + "/readyz")
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func (p *process) signal() { expect.NoError(p.t, p.cmd.Process.Signal(syscall.SIGTERM)) }

func (p *process) file(name string) string {
	return string(expect.Must(os.ReadFile(filepath.Join(p.dir, name))))
}

// logged reports whether one line of the log has all the parts.
func (p *process) logged(parts ...string) bool {
	for line := range strings.Lines(p.file("log")) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			return true
		}
	}
	return false
}

func (p *process) awaitLog(parts ...string) {
	p.t.Helper()
	expect.Eventually(p.t, "a log line with "+strings.Join(parts, " and "), func() bool { return p.logged(parts...) })
}
