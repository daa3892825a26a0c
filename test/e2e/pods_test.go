//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/cache"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/kubelet"
	"github.com/lastcall-k8s/lastcall/manager"
)

// recorder keeps the last status and the log of a namespace's Pods, which the
// cluster forgets within a second of their end.
type recorder struct {
	mu   sync.Mutex
	pods map[string]*corev1.Pod
	logs map[string]string
}

// record prints the end of every log if the test fails.
func record(t *testing.T, namespace string) *recorder {
	r := &recorder{pods: map[string]*corev1.Pod{}, logs: map[string]string{}}
	var work sync.WaitGroup
	see := func(pod *corev1.Pod, _ bool) {
		if pod.Status.HostIP == "" { // no kubelet has it
			return
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.pods[pod.Name] = pod
		if _, following := r.logs[pod.Name]; !following && pod.Status.Phase != corev1.PodPending {
			r.logs[pod.Name] = ""
			work.Go(func() { r.follow(t.Context(), pod) })
		}
	}
	informer := kubelet.WatchPods(kube, namespace, see)
	work.Go(func() { informer.RunWithContext(t.Context()) })
	t.Cleanup(func() {
		work.Wait()
		if t.Failed() {
			r.dump(t)
		}
	})
	cache.WaitForCacheSync(t.Context().Done(), informer.HasSynced)
	return r
}

// follow reads a log again from its start if the stream breaks before the Pod ends.
func (r *recorder) follow(ctx context.Context, pod *corev1.Pod) {
	for ctx.Err() == nil {
		request := kube.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Follow: true})
		if stream, err := request.Stream(ctx); err == nil {
			_, _ = io.Copy(&logWriter{r: r, pod: pod.Name}, stream)
			stream.Close()
		}
		if r.end(pod.Name) != nil {
			return
		}
		time.Sleep(time.Second)
	}
}

type logWriter struct {
	r    *recorder
	pod  string
	text strings.Builder
}

func (w *logWriter) Write(p []byte) (int, error) {
	w.text.Write(p)
	w.r.mu.Lock()
	defer w.r.mu.Unlock()
	if w.text.Len() > len(w.r.logs[w.pod]) {
		w.r.logs[w.pod] = w.text.String()
	}
	return len(p), nil
}

func (r *recorder) dump(t *testing.T) {
	for _, name := range r.names() {
		status, _ := json.Marshal(r.pods[name].Status.ContainerStatuses)
		log := r.logs[name]
		t.Logf("pod %s: %s\n%s", name, status, log[max(0, len(log)-3000):])
	}
}

func (r *recorder) names() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.pods))
}

// end returns how a Pod's sidecar, or else its first container, last ended, or nil.
func (r *recorder) end(name string) *corev1.ContainerStateTerminated {
	r.mu.Lock()
	defer r.mu.Unlock()
	if pod := r.pods[name]; pod != nil && len(pod.Status.ContainerStatuses) > 0 {
		status := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)[0]
		return cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	}
	return nil
}

func (r *recorder) awaitEnd(t *testing.T, name string) *corev1.ContainerStateTerminated {
	t.Helper()
	eventually(t, "the end of pod "+name, func() error {
		if r.end(name) == nil {
			return fmt.Errorf("%s has no terminated status", name)
		}
		return nil
	})
	return r.end(name)
}

// entries decodes the lines of the Pods' logs that are JSON.
func entries[T any](r *recorder, pods ...string) []T {
	var found []T
	for _, name := range pods {
		r.mu.Lock()
		log := r.logs[name]
		r.mu.Unlock()
		for line := range strings.Lines(log) {
			var entry T
			if json.Unmarshal([]byte(line), &entry) == nil {
				found = append(found, entry)
			}
		}
	}
	return found
}

func reportOf(t *testing.T, end *corev1.ContainerStateTerminated) manager.Report {
	t.Helper()
	var report manager.Report
	if err := json.Unmarshal([]byte(end.Message), &report); err != nil || report.Version != manager.ReportVersion {
		t.Fatalf("exit code %d, and the termination message is no report: %q (%v)", end.ExitCode, end.Message, err)
	}
	return report
}

// fixturePod runs the fixture with a grace period of 10 s.
func fixturePod(namespace, name string, args ...string) *corev1.Pod {
	field := func(variable, path string) corev1.EnvVar {
		return corev1.EnvVar{Name: variable, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			TerminationGracePeriodSeconds: new(int64(10)),
			Containers: []corev1.Container{{
				Name: "fixture", Image: fixtureImage, ImagePullPolicy: corev1.PullNever, Args: args,
				Env:             []corev1.EnvVar{field("POD_NAME", "metadata.name"), field("POD_NAMESPACE", "metadata.namespace")},
				SecurityContext: &corev1.SecurityContext{RunAsNonRoot: new(true), ReadOnlyRootFilesystem: new(true)},
				ReadinessProbe: &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 5, ProbeHandler: corev1.ProbeHandler{
					HTTPGet: &corev1.HTTPGetAction{Path: "/readyz", Port: intstr.FromInt32(fixturePort)},
				}},
			}},
		},
	}
}

const fixturePort = 8081

func startPod(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	pods := kube.CoreV1().Pods(pod.Namespace)
	_, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
	expect.NoError(t, err)
	eventually(t, "pod "+pod.Name, func() error {
		now, err := pods.Get(t.Context(), pod.Name, metav1.GetOptions{})
		if err == nil && !kubelet.Ready(now) {
			err = fmt.Errorf("not ready: %v", &now.Status)
		}
		return err
	})
}
