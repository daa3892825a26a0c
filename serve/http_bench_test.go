package serve_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
	"github.com/lastcall-k8s/lastcall/serve"
)

var againstBareHTTP = webtest.Comparison{
	Ours: httpSide(func(ctx context.Context, r *webtest.Rig, srv *http.Server) error {
		return serve.Run(ctx, serve.Options{Logger: r.Log.Logger()}, serve.HTTP("api", srv, r.Listener))
	}),
	Peer: httpSide(func(ctx context.Context, r *webtest.Rig, srv *http.Server) error {
		shutDown := make(chan error, 1)
		context.AfterFunc(ctx, func() { shutDown <- srv.Shutdown(context.Background()) })
		var err error
		if r.TLS {
			err = srv.ServeTLS(r.Listener, "", "")
		} else {
			err = srv.Serve(r.Listener)
		}
		if !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return <-shutDown
	}),
	PeerName: "bare",
}

func httpSide(run func(context.Context, *webtest.Rig, *http.Server) error) webtest.Side {
	return func(b *testing.B, p webtest.Protocol, path string, handler http.Handler) *webtest.Rig {
		mux := http.NewServeMux()
		mux.Handle(path, handler)
		r, srv := webtest.OnLoopback(b, p), p.NewServer(b, mux)
		srv.ErrorLog = log.New(io.Discard, "", 0)
		return r.Run(func(ctx context.Context) error { return run(ctx, r, srv) })
	}
}

func BenchmarkHTTPBrokenPosts(b *testing.B) { againstBareHTTP.BrokenPosts(b, webtest.HTTP1) }

func BenchmarkHTTPOpenConnections(b *testing.B) { againstBareHTTP.OpenConnections(b, webtest.HTTP1) }

func BenchmarkHTTPExit(b *testing.B) {
	for _, p := range webtest.All {
		b.Run(p.Name, func(b *testing.B) { againstBareHTTP.Exit(b, p) })
	}
}

func BenchmarkHTTPThroughput(b *testing.B) { withATrivialHandler(b, againstBareHTTP.Throughput) }

func BenchmarkHTTPInstructions(b *testing.B) { withATrivialHandler(b, againstBareHTTP.Instructions) }

// The handler does next to nothing, so that the drain's own cost shows in full.
func withATrivialHandler(b *testing.B, measure webtest.Measure) {
	for _, p := range webtest.All {
		b.Run(p.Name, func(b *testing.B) {
			measure(b, p, "/", webtest.Say("ok"), func(c webtest.Client) { c.Post("/").Want(b, 200, "ok") })
		})
	}
}

// BenchmarkHTTPBehindAProxy stops each server 2 s after the signal, under a reverse
// proxy that speaks unencrypted HTTP/2 for 32 clients and learns of the stop after 1 s.
// The signal comes in the middle of the load, or just as it begins.
func BenchmarkHTTPBehindAProxy(b *testing.B) {
	for _, loadedFor := range []time.Duration{500 * time.Millisecond, 0} {
		b.Run(fmt.Sprint("loaded-for=", loadedFor), func(b *testing.B) { stopBehindAProxy(b, loadedFor) })
	}
}

func stopBehindAProxy(b *testing.B, loadedFor time.Duration) {
	const delay = 2 * time.Second
	b.Setenv("LASTCALL_DRAIN_DELAY", delay.String())
	stop := func(start webtest.Side, signalAfter time.Duration) (failed, reconnects float64) {
		old, next := start(b, webtest.HTTP2, "/", webtest.Say("ok")), start(b, webtest.HTTP2, "/", webtest.Say("ok"))
		var endpoint atomic.Pointer[webtest.Rig]
		var dials, failures atomic.Int64
		endpoint.Store(old)
		c := webtest.HTTP2.NewClient(func(ctx context.Context, network, addr string) (net.Conn, error) {
			dials.Add(1)
			return endpoint.Load().Dial(ctx, network, addr)
		})
		defer c.CloseIdleConnections()
		c.Post("/").Want(b, 200, "ok")
		proxy := &httputil.ReverseProxy{
			Transport: c, Rewrite: func(*httputil.ProxyRequest) {},
			ErrorHandler: func(http.ResponseWriter, *http.Request, error) { failures.Add(1) },
		}

		var clients sync.WaitGroup
		clients.Go(func() { time.Sleep(loadedFor + signalAfter); old.Signal() })
		clients.Go(func() { time.Sleep(loadedFor + delay/2); endpoint.Store(next) })
		for range 32 {
			clients.Go(func() {
				for range 150 {
					proxy.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, c.URL("/"), strings.NewReader("order")))
					time.Sleep(20 * time.Millisecond)
				}
			})
		}
		clients.Wait()
		return float64(failures.Load()), float64(dials.Load() - 1)
	}
	sums := map[string]float64{}
	for b.Loop() {
		failed, reconnects := stop(againstBareHTTP.Ours, 0)
		bareFailed, bareReconnects := stop(againstBareHTTP.Peer, delay)
		for name, value := range map[string]float64{
			"failed": failed, "reconnects": reconnects, "bare-failed": bareFailed, "bare-reconnects": bareReconnects,
		} {
			sums[name] += value
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, sum := range sums {
		b.ReportMetric(sum/float64(b.N), name+"/stop")
	}
}
