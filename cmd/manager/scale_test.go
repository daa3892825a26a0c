package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/util/workqueue"

	"github.com/lastcall-k8s/lastcall/internal/testutil/botapi"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

// Each Deployment has five Pods, and two old ReplicaSets beside its current one.
const podsPerDeployment = 5

var templateHashes = []string{"5b8f7c9d6", "6c4d9f7b8", "7d9c6b5f4"}

func deploymentName(i int) string { return fmt.Sprintf("checkout-%05d", i) }
func podName(i int) string        { return fmt.Sprintf("checkout-7d9c6b5f4-%06d", i) }

func modelPod(tb testing.TB) (model corev1.Pod) {
	expect.NoError(tb, yaml.UnmarshalStrict(expect.Must(os.ReadFile("testdata/pod.yaml")), &model))
	return model
}

// populate runs n copies of testdata/pod.yaml, and returns the size of one as the
// API server sends it. Consecutive Pods belong to different Deployments.
func (k kubelet) populate(n int) (bytes int) {
	owners := make([]metav1.OwnerReference, n/podsPerDeployment)
	workqueue.ParallelizeUntil(k.tb.Context(), 16, len(owners), func(i int) {
		for _, hash := range templateHashes {
			owners[i] = k.replicaSet(deploymentName(i), hash)
		}
	})
	model, pods := modelPod(k.tb), k.api.CoreV1().Pods(k.namespace)
	workqueue.ParallelizeUntil(k.tb.Context(), 16, n, func(i int) {
		pod := model.DeepCopy()
		pod.Name, pod.OwnerReferences[0] = podName(i), owners[i%len(owners)]
		if pod, err := pods.Create(k.tb.Context(), pod, metav1.CreateOptions{}); k.check(err) {
			pod.Status = *model.Status.DeepCopy()
			_, err = pods.UpdateStatus(k.tb.Context(), pod, metav1.UpdateOptions{FieldManager: "kubelet"})
			k.check(err)
		}
	})
	pod, err := pods.Get(k.tb.Context(), podName(0), metav1.GetOptions{})
	expect.NoError(k.tb, err)
	return pod.Size()
}

// stopMany stops n Pods, from the given one on, and returns their names.
func (k kubelet) stopMany(from, n int, end corev1.ContainerStateTerminated) (names []string) {
	for i := range n {
		names = append(names, podName(from+i))
	}
	workqueue.ParallelizeUntil(k.tb.Context(), 64, n, func(i int) {
		k.terminate(names[i], end)
		k.delete(names[i], 0)
	})
	return names
}

// killMany kills the first n Pods, and waits until each has been reported, once,
// over HTTP and as an Event.
func (k kubelet) killMany(n int, events *receiver) {
	want := k.stopMany(0, n, sigkill)
	expect.Eventually(k.tb, "every report", func() bool { return len(events.received()) >= n })
	expect.Eventually(k.tb, "every Event", func() bool { return len(k.events()) >= n })
	if !slices.Equal(events.pods(), want) || !slices.Equal(k.events(), want) {
		k.tb.Errorf("%d kills gave %d reports and %d Events, or not one for each Pod", n, len(events.pods()), len(k.events()))
	}
}

func TestManyKillsAtOnceAreAllReported(t *testing.T) {
	k, events := newKubelet(t), newReceiver(t)
	k.populate(300) // more than one page
	o := start(t, []string{"HTTP_SINK_URL=" + events.url}, "--namespaces", k.namespace)
	k.killMany(100, events)
	o.stop()
}

// buildBinary builds the watchdog without the tests' code and the race detector.
func buildBinary(b *testing.B) string {
	binary := filepath.Join(b.TempDir(), "manager")
	build := exec.CommandContext(b.Context(), "go", "build", "-o", binary, ".")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	expect.NoError(b, build.Run())
	return binary
}

// peakMiB returns the peak resident set, which includes the binary's own pages.
func (o *operator) peakMiB() float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", o.cmd.Process.Pid))
	expect.NoError(o.tb, err)
	_, field, _ := strings.Cut(string(status), "VmHWM:")
	var kiB float64
	_, err = fmt.Sscan(field, &kiB)
	expect.NoError(o.tb, err)
	return kiB / 1024
}

// scrape reads the metrics as the shipped ServiceMonitor does, and returns how
// many series of stops there are.
func (o *operator) scrape(token string) int {
	req, err := http.NewRequestWithContext(o.tb.Context(), http.MethodGet, "https://"+o.metrics+"/metrics", nil)
	expect.NoError(o.tb, err)
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := (&http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}).RoundTrip(req)
	expect.NoError(o.tb, err)
	defer resp.Body.Close()
	return strings.Count(string(expect.Must(io.ReadAll(resp.Body))), "\nlastcall_watchdog_grace_used_ratio")
}

func prometheusToken(tb testing.TB, namespace string) string {
	create := []string{"--kubeconfig", testenv.Kubeconfig(tb, "admin", "system:masters"), "--namespace", namespace, "create"}
	testenv.Kubectl(tb, append(create, "serviceaccount", "prometheus")...)
	testenv.Kubectl(tb, append(create, "clusterrolebinding", namespace, "--clusterrole=lastcall-metrics-reader", "--serviceaccount="+namespace+":prometheus")...)
	return strings.TrimSpace(string(testenv.Kubectl(tb, append(create, "token", "prometheus")...)))
}

// BenchmarkTenThousandPods fails if the real binary passes the manifest's memory
// limit, or misses one of 1,000 kills. Another 1,000 stops bring the metrics to
// their bound. Run it with -benchtime=1x, on Linux.
func BenchmarkTenThousandPods(b *testing.B) {
	const limitMiB, allSeries = 128, 12_000
	binary := buildBinary(b)
	for b.Loop() {
		k, events := newKubelet(b), newReceiver(b)
		podBytes := k.populate(10_000)
		// The chats take far fewer reports a second, so their queues fill.
		bot := httptest.NewServer(&botapi.Server{})
		b.Cleanup(bot.Close)
		o := startBinary(b, binary, []string{
			fmt.Sprintf("MEMORY_LIMIT=%dMi", limitMiB), "HTTP_SINK_URL=" + events.url, "SLACK_WEBHOOK_URL=" + newReceiver(b).url,
			"TELEGRAM_BOT_TOKEN=" + botapi.Token, "TELEGRAM_CHAT_ID=-100", "TELEGRAM_BASE_URL=" + bot.URL,
			"WEBHOOK_CERT_SECRET=lastcall-webhook-server-cert", "WEBHOOK_CONFIGURATION=lastcall-validating-webhook-configuration",
		}, "--metrics-secure", "--leader-elect")
		o.awaitLog(watching)
		k.stopMany(1000, 1000, corev1.ContainerStateTerminated{Reason: "Completed"})
		k.killMany(1000, events)
		token := prometheusToken(b, k.namespace)
		for range 10 {
			expect.Equal(b, "series", o.scrape(token), allSeries)
		}

		if peak := o.peakMiB(); peak > limitMiB {
			b.Errorf("the peak was %.0f MiB, past the limit of %d", peak, limitMiB)
		}
		b.ReportMetric(o.peakMiB(), "peak-MiB")
		b.ReportMetric(float64(podBytes), "bytes/pod")
		b.ReportMetric(float64(len(events.received())), "reports")
		o.kill()
	}
}
