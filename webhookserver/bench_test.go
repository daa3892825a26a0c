package webhookserver_test

import (
	"context"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/stats"
	"github.com/lastcall-k8s/lastcall/internal/window"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

// Each iteration of each benchmark measures both servers, so that a busy machine
// slows them alike. The time of an iteration means nothing.

// side makes one of the two servers.
type side func(port int, certDir string) webhook.Server

func stock(port int, certDir string) webhook.Server {
	return webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: port, CertDir: certDir})
}

func ours(port int, certDir string) webhook.Server {
	return webhookserver.New(webhookserver.Options{Host: "127.0.0.1", Port: port, CertDir: certDir})
}

// running is a server of either side, on TLS.
type running struct {
	dial   dialFunc
	signal func()
	exited func() time.Time // waits for Start
}

func (s side) start(b *testing.B, path string, handler http.Handler) running {
	dir := b.TempDir()
	writeKeyPair(b, dir, "tls", "bench")
	free, dial := loopback(b)
	free.Close()
	server := s(free.Addr().(*net.TCPAddr).Port, dir)
	server.Register(path, handler)

	ctx, signal := context.WithCancel(b.Context())
	exited := make(chan time.Time, 1)
	go func() {
		if err := server.Start(ctx); err != nil {
			b.Error(err)
		}
		exited <- time.Now()
	}()
	for server.StartedChecker()(nil) != nil {
		if time.Sleep(time.Millisecond); len(exited) > 0 {
			b.FailNow()
		}
	}
	return running{dial, signal, func() time.Time { return <-exited }}
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// BenchmarkBrokenPosts stops each server under 320 kept-alive connections. The
// stock one has no drain delay.
func BenchmarkBrokenPosts(b *testing.B) {
	for _, delay := range []string{"0s", "500ms"} {
		b.Run("delay="+delay, func(b *testing.B) {
			b.Setenv(window.DrainDelayVar, delay)
			stop := func(s side) float64 {
				server := s.start(b, "/sleep", say("slept"))
				load := keepAlive(b, http1TLS, server.dial, 320)
				server.signal()
				defer server.exited()
				return float64(load.wait())
			}
			var stockBroken, broken, clean float64
			for b.Loop() {
				stockBroken += stop(stock)
				n := stop(ours)
				if broken += n; n == 0 {
					clean++
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(stockBroken/float64(b.N), "stock-broken/stop")
			b.ReportMetric(broken/float64(b.N), "broken/stop")
			b.ReportMetric(clean, "clean-stops")
		})
	}
}

// BenchmarkExit measures from the end of the last handler to Start's return,
// over requests that outlast the signal by 50 to 650 ms.
func BenchmarkExit(b *testing.B) {
	for _, p := range tlsOnly {
		b.Run(p.name, func(b *testing.B) {
			lag := func(s side, length time.Duration) float64 {
				entered, ended := make(chan struct{}), make(chan time.Time, 1)
				server := s.start(b, "/", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
					close(entered)
					time.Sleep(length)
					ended <- time.Now()
				}))
				later := client{p, p.transport(server.dial)}.postLater("/")
				<-entered
				server.signal()
				(<-later).want(b, 200, "")
				return milliseconds(server.exited().Sub(<-ended))
			}
			var stockLags, lags []float64
			for b.Loop() {
				length := time.Duration(50+len(lags)*233%600) * time.Millisecond
				stockLags, lags = append(stockLags, lag(stock, length)), append(lags, lag(ours, length))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(stats.Median(stockLags), "stock-median-ms")
			b.ReportMetric(stats.Median(lags), "median-ms")
			b.ReportMetric(slices.Max(lags), "worst-ms")
			b.ReportMetric(stats.Median(lags)/stats.Median(stockLags), "lag/stock")
		})
	}
}

const review = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"1",
"kind":{"version":"v1","kind":"Pod"},"resource":{"version":"v1","resource":"pods"},"operation":"CREATE",
"object":{"apiVersion":"v1","kind":"Pod","metadata":{"name":"web"},"spec":{"containers":[{"name":"web","image":"web"}]}}}}`

// admit sends admission reviews from eight clients, and returns the time and the
// allocations of one, the clients' share included.
func admit(b *testing.B, c client) (seconds, allocations float64) {
	const clients, each = 8, 50
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	began := time.Now()
	var wg sync.WaitGroup
	for range clients {
		wg.Go(func() {
			for range each {
				req, _ := http.NewRequest(http.MethodPost, c.url("/validate"), strings.NewReader(review))
				req.Header.Set("Content-Type", "application/json")
				if a := answerOf(c.RoundTrip(req)); !strings.Contains(a.body, `"allowed":true`) {
					b.Errorf("got %+v", a)
					return
				}
			}
		})
	}
	wg.Wait()
	took := time.Since(began)
	runtime.ReadMemStats(&after)
	return took.Seconds() / (clients * each), float64(after.Mallocs-before.Mallocs) / (clients * each)
}

// BenchmarkAdmission compares steady serving, as medians over rounds. In a round
// each server goes first once.
func BenchmarkAdmission(b *testing.B) {
	allow := &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Allowed("")
	})}
	for _, p := range tlsOnly {
		b.Run(p.name, func(b *testing.B) {
			var clients [2]client
			for i, s := range []side{stock, ours} {
				server := s.start(b, "/validate", allow)
				clients[i] = client{p, p.transport(server.dial)}
				clients[i].MaxIdleConnsPerHost = 8
				admit(b, clients[i])
				defer server.exited()
				defer server.signal()
				defer clients[i].CloseIdleConnections()
			}
			var ratios, extra, rates []float64
			for b.Loop() {
				for range 10 {
					var seconds, allocations [2]float64
					for _, i := range []int{0, 1, 1, 0} {
						s, a := admit(b, clients[i])
						seconds[i], allocations[i] = seconds[i]+s/2, allocations[i]+a/2
					}
					ratios, extra = append(ratios, seconds[0]/seconds[1]), append(extra, allocations[1]-allocations[0])
					rates = append(rates, 1/seconds[1])
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(stats.Median(rates), "requests/s")
			b.ReportMetric(stats.Median(ratios), "throughput/stock")
			b.ReportMetric(stats.Median(extra), "extra-allocs/request")
		})
	}
}

// BenchmarkOpenConnections stops each server with 1,000 and with 5,000 idle
// connections. Growth is the second cost of a connection over the first, so 1 is
// linear and 5 is quadratic.
func BenchmarkOpenConnections(b *testing.B) {
	stop := func(s side, connections int) float64 {
		server := s.start(b, "/sleep", say("slept"))
		r := &rig{protocol: http1TLS, t: b}
		for range connections {
			c, err := server.dial(b.Context(), "", "")
			expect.NoError(b, err)
			defer c.Close()
			r.wireOn(c).send(requestStart+requestEnd).answer().want(b, 200, "slept")
		}
		runtime.GC()
		began := time.Now()
		server.signal()
		return milliseconds(server.exited().Sub(began))
	}
	var few, many, stockMany []float64
	for b.Loop() {
		few, many, stockMany = append(few, stop(ours, 1000)), append(many, stop(ours, 5000)), append(stockMany, stop(stock, 5000))
	}
	b.ReportMetric(0, "ns/op")
	for name, took := range map[string][]float64{"1000": few, "5000": many, "5000-stock": stockMany} {
		b.ReportMetric(stats.Median(took), "ms/"+name)
	}
	b.ReportMetric(stats.Median(many)/5/stats.Median(few), "growth")
}
