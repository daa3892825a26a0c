package main

import (
	"fmt"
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
)

func podName(i int) string { return fmt.Sprintf("checkout-7d9c6b5f4-%05d", i) }

// populate runs copies of testdata/pod.yaml, and returns the size of one as the
// API server sends it.
func (k kubelet) populate(n int) (bytes int) {
	text, err := os.ReadFile("testdata/pod.yaml")
	expect.NoError(k.tb, err)
	var model corev1.Pod
	expect.NoError(k.tb, yaml.UnmarshalStrict(text, &model))
	pods := k.api.CoreV1().Pods(k.namespace)
	workqueue.ParallelizeUntil(k.tb.Context(), 16, n, func(i int) {
		pod := model.DeepCopy()
		pod.Name = podName(i)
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

// killMany kills the first n Pods, and waits until each has been reported, once,
// over HTTP and as an Event.
func (k kubelet) killMany(n int, events *receiver) {
	var want []string
	for i := range n {
		want = append(want, podName(i))
	}
	workqueue.ParallelizeUntil(k.tb.Context(), 64, n, func(i int) {
		k.terminate(want[i], sigkill)
		k.delete(want[i], 0)
	})
	expect.Eventually(k.tb, "every report", func() bool { return len(events.received()) >= n })
	var recorded []string
	expect.Eventually(k.tb, "every Event", func() bool {
		list, err := k.api.EventsV1().Events(k.namespace).List(k.tb.Context(), metav1.ListOptions{})
		expect.NoError(k.tb, err)
		recorded = nil
		for _, event := range list.Items {
			recorded = append(recorded, event.Related.Name)
		}
		return len(recorded) >= n
	})
	if slices.Sort(recorded); !slices.Equal(events.pods(), want) || !slices.Equal(recorded, want) {
		k.tb.Errorf("%d kills gave %d reports and %d Events, or not one for each Pod", n, len(events.pods()), len(recorded))
	}
}

func TestManyKillsAtOnceAreAllReported(t *testing.T) {
	k, events := newKubelet(t), newReceiver(t)
	k.populate(300) // more than one page
	o := start(t, []string{"HTTP_SINK_URL=" + events.url}, "--namespaces", k.namespace)
	k.killMany(100, events)
	o.stop()
}

// BenchmarkTenThousandPods fails if the real binary passes the manifest's memory
// limit, or misses one of 1,000 kills. Run it with -benchtime=1x, on Linux.
func BenchmarkTenThousandPods(b *testing.B) {
	const limitMiB = 128
	binary := filepath.Join(b.TempDir(), "manager")
	build := exec.CommandContext(b.Context(), "go", "build", "-o", binary, ".")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	expect.NoError(b, build.Run())

	for b.Loop() {
		k, events := newKubelet(b), newReceiver(b)
		podBytes := k.populate(10_000)
		// The chats take far fewer reports a second, so their queues fill.
		bot := httptest.NewServer(&botapi.Server{})
		b.Cleanup(bot.Close)
		o := startBinary(b, binary, []string{
			fmt.Sprintf("GOMEMLIMIT=%dMiB", limitMiB), "HTTP_SINK_URL=" + events.url, "SLACK_WEBHOOK_URL=" + newReceiver(b).url,
			"TELEGRAM_BOT_TOKEN=" + botapi.Token, "TELEGRAM_CHAT_ID=-100", "TELEGRAM_BASE_URL=" + bot.URL,
			"WEBHOOK_CERT_SECRET=lastcall-webhook-server-cert", "WEBHOOK_CONFIGURATION=lastcall-validating-webhook-configuration",
		}, "--metrics-secure")
		k.killMany(1000, events)

		// The peak resident set includes the binary's own pages.
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", o.cmd.Process.Pid))
		expect.NoError(b, err)
		_, field, _ := strings.Cut(string(status), "VmHWM:")
		var peakKiB float64
		_, err = fmt.Sscan(field, &peakKiB)
		expect.NoError(b, err)
		if peakKiB > limitMiB<<10 {
			b.Errorf("the peak was %.0f MiB, past the limit of %d", peakKiB/1024, limitMiB)
		}
		b.ReportMetric(peakKiB/1024, "peak-MiB")
		b.ReportMetric(float64(podBytes), "bytes/pod")
		b.ReportMetric(float64(len(events.received())), "reports")
	}
}
