package httpdrain_test

import (
	"net/http"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/stats"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
)

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	expect.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkStalledReaders measures the share of a core that a drain takes while it
// waits for 1,000 clients that have stopped reading.
func BenchmarkStalledReaders(b *testing.B) {
	const clients, period = 1000, 2 * time.Second // The drain gives up on them soon after.
	body := make([]byte, 200<<10)                 // The server's kernel takes all of it, and the client's does not.
	var shares []float64
	for b.Loop() {
		r := newRig(webtest.OnLoopback(b, webtest.HTTP1))
		var written sync.WaitGroup
		written.Add(clients)
		r.handle("/", func(w http.ResponseWriter, _ *http.Request) {
			defer written.Done()
			_, _ = w.Write(body) // A failure shows as an early return below.
		})
		r.start()
		var wires []*webtest.Wire
		for range clients {
			wires = append(wires, r.Wire().Send("GET / HTTP/1.1\r\nHost: server\r\n\r\n"))
		}
		written.Wait()
		r.Signal()
		time.Sleep(time.Second)
		before := processorTime(b)
		time.Sleep(period)
		shares = append(shares, float64(processorTime(b)-before)/float64(period))
		if !r.Running() {
			b.Fatal("the server did not wait for its readers")
		}
		for _, w := range wires {
			w.Close()
		}
		expect.NoError(b, r.Wait())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(stats.Median(shares), "cores")
}
