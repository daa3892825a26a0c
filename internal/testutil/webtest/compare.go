package webtest

import (
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/testutil/stats"
)

// Side starts a server that has handler at path, and returns once it accepts.
type Side func(b *testing.B, p Protocol, path string, handler http.Handler) *Rig

// Comparison is the benchmarks of one of our servers beside its peer. Each
// iteration measures both, so that a busy machine slows them alike. The time of
// an iteration means nothing.
type Comparison struct {
	Ours, Peer Side
	PeerName   string
}

// Measure is [Comparison.Throughput] or [Comparison.Instructions].
type Measure func(b *testing.B, p Protocol, path string, handler http.Handler, call func(Client))

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// BrokenPosts stops each server under 320 kept-alive connections. The peer has
// no drain delay.
func (c Comparison) BrokenPosts(b *testing.B, p Protocol) {
	for _, delay := range []string{"0s", "500ms"} {
		b.Run("delay="+delay, func(b *testing.B) {
			b.Setenv(budget.DrainDelayVar, delay)
			stop := func(start Side) float64 {
				r := start(b, p, "/sleep", Say("slept"))
				load := r.KeepAlive(320)
				r.Signal()
				if err := r.Wait(); err != nil {
					b.Error(err)
				}
				return float64(load.Wait())
			}
			var peerBroken, broken, clean float64
			for b.Loop() {
				peerBroken += stop(c.Peer)
				n := stop(c.Ours)
				if broken += n; n == 0 {
					clean++
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(peerBroken/float64(b.N), c.PeerName+"-broken/stop")
			b.ReportMetric(broken/float64(b.N), "broken/stop")
			b.ReportMetric(clean, "clean-stops")
		})
	}
}

// Exit measures from the end of the last handler to the server's return, over
// requests that outlast the signal by 50 to 650 ms.
func (c Comparison) Exit(b *testing.B, p Protocol) {
	lag := func(start Side, length time.Duration) float64 {
		entered, ended := make(chan struct{}), make(chan time.Time, 1)
		r := start(b, p, "/", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			close(entered)
			time.Sleep(length)
			ended <- time.Now()
		}))
		later := r.Client().PostLater("/")
		<-entered
		r.Signal()
		(<-later).Want(b, 200, "")
		if err := r.Wait(); err != nil {
			b.Error(err)
		}
		return milliseconds(r.Exited.Sub(<-ended))
	}
	var peerLags, lags []float64
	for b.Loop() {
		length := time.Duration(50+len(lags)*233%600) * time.Millisecond
		peerLags, lags = append(peerLags, lag(c.Peer, length)), append(lags, lag(c.Ours, length))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(stats.Median(peerLags), c.PeerName+"-median-ms")
	b.ReportMetric(stats.Median(lags), "median-ms")
	b.ReportMetric(slices.Max(lags), "worst-ms")
	b.ReportMetric(stats.Median(lags)/stats.Median(peerLags), "lag/"+c.PeerName)
}

// A burst is short, so that most bursts meet no disturbance, and the median of
// many ratios ignores those that do.
const (
	burstClients, burstEach = 8, 10
	roundsPerIteration      = 100
)

func burst(client Client, call func(Client)) (seconds float64) {
	began := time.Now()
	var wg sync.WaitGroup
	for range burstClients {
		wg.Go(func() {
			for range burstEach {
				call(client)
			}
		})
	}
	wg.Wait()
	return time.Since(began).Seconds()
}

// allocations returns those of one call, the client's share included.
func allocations(client Client, call func(Client)) float64 {
	const bursts = 5
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range bursts {
		burst(client, call)
	}
	runtime.ReadMemStats(&after)
	return float64(after.Mallocs-before.Mallocs) / (bursts * burstClients * burstEach)
}

// Throughput compares steady serving. call makes one request to path, and checks
// the answer. Each iteration has new servers and connections, so that no luck in
// their placement lasts. Chance picks the server that starts first, and the one that
// goes first in a pair of bursts, because a fixed order favours one of them.
func (c Comparison) Throughput(b *testing.B, p Protocol, path string, handler http.Handler, call func(Client)) {
	var ratios, extra, rates []float64
	order := rand.New(rand.NewPCG(1, 2))
	// With an empty heap the collector disturbs every other pair, and the same server
	// on both sides differs by up to 5%. This is the heap of a small operator.
	defer runtime.KeepAlive(make([]byte, 32<<20))
	for b.Loop() {
		var rigs [2]*Rig
		var clients [2]Client
		for _, i := range order.Perm(2) {
			rigs[i] = []Side{c.Peer, c.Ours}[i](b, p, path, handler)
			clients[i] = rigs[i].Client()
			clients[i].MaxIdleConnsPerHost = burstClients
			call(clients[i])
			burst(clients[i], call)
		}
		for range roundsPerIteration {
			var seconds [2]float64
			for _, i := range order.Perm(2) {
				seconds[i] = burst(clients[i], call)
			}
			ratios, rates = append(ratios, seconds[0]/seconds[1]), append(rates, burstClients*burstEach/seconds[1])
		}
		extra = append(extra, allocations(clients[1], call)-allocations(clients[0], call))
		for i, r := range rigs {
			clients[i].CloseIdleConnections()
			r.Signal()
			<-r.Done
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(stats.Median(rates), "requests/s")
	b.ReportMetric(stats.Median(ratios), "throughput/"+c.PeerName)
	b.ReportMetric(stats.Median(extra), "extra-allocs/request")
}

// OpenConnections stops each server with 1,000 and with 5,000 idle connections.
// Growth is the second cost of a connection over the first, so 1 is linear and
// 5 is quadratic.
func (c Comparison) OpenConnections(b *testing.B, p Protocol) {
	stop := func(start Side, connections int) float64 {
		r := start(b, p, "/sleep", Say("slept"))
		for range connections {
			w := r.Wire()
			defer w.Close()
			w.Send(RequestStart+RequestEnd).Answer().Want(b, 200, "slept")
		}
		runtime.GC()
		r.Signal()
		if err := r.Wait(); err != nil {
			b.Error(err)
		}
		return milliseconds(r.Exited.Sub(r.Signalled))
	}
	var few, many, peerMany []float64
	for b.Loop() {
		few, many, peerMany = append(few, stop(c.Ours, 1000)), append(many, stop(c.Ours, 5000)), append(peerMany, stop(c.Peer, 5000))
	}
	b.ReportMetric(0, "ns/op")
	for name, took := range map[string][]float64{"1000": few, "5000": many, "5000-" + c.PeerName: peerMany} {
		b.ReportMetric(stats.Median(took), "ms/"+name)
	}
	b.ReportMetric(stats.Median(many)/5/stats.Median(few), "growth")
}
