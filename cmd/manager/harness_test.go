package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
	"github.com/lastcall-k8s/lastcall/internal/watchdog/incident"
)

const (
	ownNamespace   = "lastcall-system"
	serviceAccount = "system:serviceaccount:lastcall-system:lastcall-controller-manager"
	watching       = "Watching for containers"
	reported       = "Container did not stop cleanly"
	runMain        = "LASTCALL_TEST_RUN_MAIN"
)

// The test binary doubles as the operator, so the race detector covers both.
func TestMain(m *testing.M) {
	if os.Getenv(runMain) != "" {
		main()
		return
	}
	os.Exit(testenv.Run(m))
}

func write(tb testing.TB, dir, name, text string) string {
	tb.Helper()
	path := filepath.Join(dir, name)
	expect.NoError(tb, os.MkdirAll(filepath.Dir(path), 0o700))
	expect.NoError(tb, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func kubeconfig(tb testing.TB, user string, groups ...string) string {
	tb.Helper()
	testenv.Config(tb)
	config, err := testenv.User(tb, user, groups...).KubeConfig()
	expect.NoError(tb, err)
	return write(tb, tb.TempDir(), "kubeconfig", string(config))
}

func kubectl(tb testing.TB, args ...string) []byte {
	tb.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(tb.Context(), filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kubectl"), args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + tb.TempDir()}, &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("kubectl %v: %v\n%s", args, err, &stderr)
	}
	return out
}

// apply installs the shipped manifests. A Pod Security warning fails it.
//
// No Pod stands behind the webhook's Service here, so the tests create no
// workload outside the operator's namespace: they call the webhook themselves.
func apply(tb testing.TB) {
	tb.Helper()
	kubectl(tb, "--kubeconfig", kubeconfig(tb, "admin", "system:masters"),
		"apply", "--warnings-as-errors", "-k", "../../config/overlays/secretstore")
}

var applyOnce sync.Once

// cluster returns an administrator's client for a cluster with the manifests.
func cluster(tb testing.TB) *kubernetes.Clientset {
	tb.Helper()
	cfg := testenv.Config(tb)
	cfg.QPS = -1
	applyOnce.Do(func() { apply(tb) })
	return kubernetes.NewForConfigOrDie(cfg)
}

var lastPort atomic.Int32

// freePort stays below the range that the kernel hands out, where another
// test's connection could take the port before the operator binds it.
func freePort() string {
	for {
		port := fmt.Sprint(20000 + (os.Getpid()*100+int(lastPort.Add(1)))%10000)
		if l, err := net.Listen("tcp", ":"+port); err == nil {
			l.Close()
			return port
		}
	}
}

// operator is a child process with the shipped service account's permissions.
type operator struct {
	tb                              testing.TB
	cmd                             *exec.Cmd
	logFile, probes, metrics, admit string
	wait                            func() error
}

func start(tb testing.TB, env []string, args ...string) *operator {
	tb.Helper()
	return startBinary(tb, os.Args[0], append(env, runMain+"=1"), args...)
}

func startBinary(tb testing.TB, binary string, env []string, args ...string) *operator {
	tb.Helper()
	webhookPort := freePort()
	o := &operator{
		tb: tb, logFile: filepath.Join(tb.TempDir(), "log"),
		probes: "127.0.0.1:" + freePort(), metrics: "127.0.0.1:" + freePort(), admit: "127.0.0.1:" + webhookPort,
	}
	log, err := os.Create(o.logFile)
	expect.NoError(tb, err)
	defer log.Close()
	o.cmd = exec.CommandContext(tb.Context(), binary, append([]string{
		"--kubeconfig", kubeconfig(tb, serviceAccount), "--webhook-port", webhookPort,
		"--health-probe-bind-address", o.probes, "--metrics-bind-address", o.metrics, "--metrics-secure=false",
	}, args...)...)
	o.cmd.Env = append([]string{"POD_NAMESPACE=" + ownNamespace, "LASTCALL_GRACE_PERIOD=120", "GORACE=atexit_sleep_ms=0"}, env...)
	o.cmd.Stdout, o.cmd.Stderr = log, log
	expect.NoError(tb, o.cmd.Start())
	o.wait = sync.OnceValue(o.cmd.Wait)
	tb.Cleanup(func() {
		_ = o.wait() // the end of the test's context has killed it
		if text := o.log(); tb.Failed() || strings.Contains(text, "DATA RACE") {
			tb.Errorf("the end of the operator's log:\n%s", text[max(0, len(text)-8000):])
		}
	})
	expect.Eventually(tb, "readiness", func() bool { return get("http://"+o.probes+"/readyz") == "ok" })
	return o
}

func (o *operator) log() string {
	text, err := os.ReadFile(o.logFile)
	expect.NoError(o.tb, err)
	return string(text)
}

func (o *operator) awaitLog(part string) {
	o.tb.Helper()
	expect.Eventually(o.tb, "the log to say "+part, func() bool { return strings.Contains(o.log(), part) })
}

func (o *operator) signal() { expect.NoError(o.tb, o.cmd.Process.Signal(syscall.SIGTERM)) }

// stop expects a clean exit, and that no permission was missing.
func (o *operator) stop() {
	o.tb.Helper()
	o.signal()
	expect.NoError(o.tb, o.wait())
	if strings.Contains(o.log(), "forbidden") {
		o.tb.Error("the shipped roles lack a permission")
	}
}

func get(url string) string {
	resp, err := http.Get(url)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return string(body)
}

// receiver stands in for a Slack webhook or a CloudEvents endpoint.
type receiver struct {
	url  string
	down atomic.Bool

	mu    sync.Mutex
	posts []post
}

type post struct {
	Text          string            // Slack
	Data          incident.Incident // CloudEvents
	authorization string
}

func newReceiver(tb testing.TB) *receiver {
	r := &receiver{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		p := post{authorization: req.Header.Get("Authorization")}
		if r.down.Load() || json.NewDecoder(req.Body).Decode(&p) != nil {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.posts = append(r.posts, p)
		fmt.Fprint(w, "ok")
	}))
	tb.Cleanup(server.Close)
	r.url = server.URL + "/hunter2"
	return r
}

func (r *receiver) received() []post {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.posts)
}

// pods returns the Pod of each CloudEvent, sorted.
func (r *receiver) pods() (names []string) {
	for _, p := range r.received() {
		names = append(names, p.Data.Pod)
	}
	slices.Sort(names)
	return names
}

// kubelet takes Pods through what a real one does.
type kubelet struct {
	tb        testing.TB
	api       *kubernetes.Clientset
	namespace string
}

func newKubelet(tb testing.TB) kubelet { return kubelet{tb, cluster(tb), testenv.Namespace(tb)} }

// check is safe on any goroutine.
func (k kubelet) check(err error) bool {
	k.tb.Helper()
	if err != nil {
		k.tb.Error(err)
	}
	return err == nil
}

func (k kubelet) create(name string, owners ...metav1.OwnerReference) {
	_, err := k.api.CoreV1().Pods(k.namespace).Create(k.tb.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: owners},
		Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}, metav1.CreateOptions{})
	k.check(err)
}

func (k kubelet) delete(name string, grace int64) {
	k.check(k.api.CoreV1().Pods(k.namespace).Delete(k.tb.Context(), name, metav1.DeleteOptions{GracePeriodSeconds: &grace}))
}

// terminate deletes a Pod with 7 s of grace, and ends its first container then.
func (k kubelet) terminate(name string, state corev1.ContainerStateTerminated) {
	k.delete(name, 7)
	pods := k.api.CoreV1().Pods(k.namespace)
	pod, err := pods.Get(k.tb.Context(), name, metav1.GetOptions{})
	if !k.check(err) {
		return
	}
	state.FinishedAt, state.ContainerID = *pod.DeletionTimestamp, "containerd://"+string(pod.UID)
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", State: corev1.ContainerState{Terminated: &state}}}
	_, err = pods.UpdateStatus(k.tb.Context(), pod, metav1.UpdateOptions{})
	k.check(err)
}

var sigkill = corev1.ContainerStateTerminated{ExitCode: 137, Reason: "Error"}

// live takes a Pod from its creation to its removal.
func (k kubelet) live(name string, end corev1.ContainerStateTerminated, owners ...metav1.OwnerReference) {
	k.create(name, owners...)
	k.terminate(name, end)
	k.delete(name, 0)
}
