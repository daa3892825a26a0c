package main

import (
	"encoding/json"
	"fmt"
	"io"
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

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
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

// apply installs the shipped manifests. A Pod Security warning fails it.
//
// No Pod stands behind the webhook's Service here, so the tests create no
// workload outside the operator's namespace: they call the webhook themselves.
func apply(tb testing.TB) {
	tb.Helper()
	testenv.Kubectl(tb, "--kubeconfig", testenv.Kubeconfig(tb, "admin", "system:masters"),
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
	webhookPort := testenv.FreePort()
	o := &operator{
		tb: tb, logFile: filepath.Join(tb.TempDir(), "log"),
		probes: "127.0.0.1:" + testenv.FreePort(), metrics: "127.0.0.1:" + testenv.FreePort(), admit: "127.0.0.1:" + webhookPort,
	}
	log, err := os.Create(o.logFile)
	expect.NoError(tb, err)
	defer log.Close()
	if !slices.Contains(args, "--kubeconfig") {
		args = append(args, "--kubeconfig", testenv.Kubeconfig(tb, serviceAccount))
	}
	o.cmd = exec.CommandContext(tb.Context(), binary, append([]string{
		"--webhook-port", webhookPort,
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

func (o *operator) kill() {
	expect.NoError(o.tb, o.cmd.Process.Kill())
	_ = o.wait()
}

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
	ID            string            // CloudEvents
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

// events returns the Pod of each of the watchdog's Events in the namespace,
// sorted. The API server sometimes writes Events of its own into "default".
func (k kubelet) events() (pods []string) {
	list, err := k.api.EventsV1().Events(k.namespace).List(k.tb.Context(), metav1.ListOptions{FieldSelector: "reportingController=lastcall-watchdog"})
	expect.NoError(k.tb, err)
	for _, event := range list.Items {
		pods = append(pods, event.Related.Name)
	}
	slices.Sort(pods)
	return pods
}

// recordForeignEvent writes an Event that is not the watchdog's.
func (k kubelet) recordForeignEvent() {
	_, err := k.api.CoreV1().Events(k.namespace).Create(k.tb.Context(), &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: "foreign-"},
		InvolvedObject: corev1.ObjectReference{Kind: "Service", Namespace: k.namespace, Name: "kubernetes"},
	}, metav1.CreateOptions{})
	k.check(err)
}

func (k kubelet) awaitEvent(pod string) {
	k.tb.Helper()
	expect.Eventually(k.tb, "the Event of "+pod, func() bool { return slices.Contains(k.events(), pod) })
}

// replicaSet creates a ReplicaSet of a Deployment, and returns the reference for its Pods.
func (k kubelet) replicaSet(deployment, hash string) metav1.OwnerReference {
	labels := map[string]string{"app": deployment}
	created, err := k.api.AppsV1().ReplicaSets(k.namespace).Create(k.tb.Context(), &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: deployment + "-" + hash, OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "Deployment", Name: deployment, UID: types.UID(deployment + "-uid"), Controller: new(true)},
		}},
		Spec: appsv1.ReplicaSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
		}},
	}, metav1.CreateOptions{})
	k.check(err)
	return *metav1.NewControllerRef(created, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))
}
