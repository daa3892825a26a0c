package secretstore

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/lastcall-k8s/lastcall/internal/testutil/stats"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

// BenchmarkPark closes a queue that holds 10,000 messages of 300 bytes. Beside it,
// client-go creates three Secrets of the same 3,000,000 bytes, one after another
// and all at once, and the ratio is over the faster of the two. Figures are medians.
func BenchmarkPark(b *testing.B) {
	sent := messages(10_000, 300)
	payload := []byte(strings.Join(sent, ""))
	store := newStore(b)
	cfg := testenv.Config(b)
	cfg.QPS, cfg.ContentType = -1, runtime.ContentTypeProtobuf
	secrets := kubernetes.NewForConfigOrDie(cfg).CoreV1().Secrets(store.namespace)

	park := func() time.Duration {
		q := stuckQueue(b, store, logr.Discard(), sent)
		time.Sleep(50 * time.Millisecond) // for the queue's first listing, which is no part of parking
		start := time.Now()
		if err := shutDown(b, q); err != nil || q.Stats().Parked != int64(len(sent)) {
			b.Fatalf("%+v: %v", q.Stats(), err)
		}
		return time.Since(start)
	}
	bare := func(parallel bool) time.Duration {
		start := time.Now()
		var wg sync.WaitGroup
		errs := make([]error, 3)
		for i, part := range slices.Collect(slices.Chunk(payload, len(payload)/len(errs))) {
			wg.Go(func() {
				_, errs[i] = secrets.Create(b.Context(), &corev1.Secret{
					ObjectMeta: metav1.ObjectMeta{GenerateName: "bare-"}, Data: map[string][]byte{"blob": part},
				}, metav1.CreateOptions{})
			})
			if !parallel {
				wg.Wait()
			}
		}
		wg.Wait()
		if err := errors.Join(errs...); err != nil {
			b.Fatal(err)
		}
		return time.Since(start)
	}

	ways := []func() time.Duration{park, func() time.Duration { return bare(false) }, func() time.Duration { return bare(true) }}
	times := make([][]time.Duration, len(ways))
	for b.Loop() {
		for i, way := range ways {
			times[i] = append(times[i], way())
			if err := secrets.DeleteCollection(b.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
				b.Fatal(err)
			}
		}
	}
	median := func(way int) float64 { return stats.Median(times[way]).Seconds() * 1000 }
	parkMs, bareMs := median(0), min(median(1), median(2))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(parkMs, "park-ms")
	b.ReportMetric(slices.Max(times[0]).Seconds()*1000, "worst-park-ms")
	b.ReportMetric(bareMs, "bare-ms")
	b.ReportMetric(parkMs/bareMs, "x-bare")
}
