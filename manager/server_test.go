package manager_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
	"github.com/lastcall-k8s/lastcall/manager"
)

// withStockServer starts a manager with a drain delay of 1 s and controller-runtime's Server.
func withStockServer(t *testing.T, server *crmanager.Server) (*rig, *webtest.Rig) {
	web := webtest.InMemory(t, webtest.HTTP1)
	server.Name, server.Listener = "api", web.Listener
	return newRig(t, ctrl.Options{}, manager.Options{DrainDelay: new(time.Second)}).add(server).start(), web
}

func sleepingServer() *http.Server { return &http.Server{Handler: http.HandlerFunc(webtest.Sleep)} }

func TestControllerRuntimesServerIsDrained(t *testing.T) {
	for name, onlyLeader := range map[string]bool{"on every replica": false, "on the leader": true} {
		onFakeClock(t, name, func(t *testing.T) {
			r, web := withStockServer(t, &crmanager.Server{Server: sleepingServer(), OnlyServeWhenLeader: onlyLeader})
			load := web.KeepAlive(8)
			r.signal()
			expect.Equal(t, "broken requests", load.Wait(), 0)
			webtest.Pass(900 * time.Millisecond)
			expect.Equal(t, "retired", web.Client().Post("/?for=2s").Want(t, 200, "slept").Close, true)
			r.exitsCleanlyAfter(2900 * time.Millisecond)
			r.wantOutcome("api", manager.OutcomeFinished)
		})
	}

	onFakeClock(t, "its TLSConfig does not turn TLS on", func(t *testing.T) {
		_, web := withStockServer(t, &crmanager.Server{Server: webtest.HTTP1TLS.NewServer(t, webtest.Say("plain"))})
		web.Client().Post("/").Want(t, 200, "plain")
	})

	onFakeClock(t, "the ceiling names its requests", func(t *testing.T) {
		r, web := withStockServer(t, &crmanager.Server{Server: sleepingServer()})
		later := web.Client().PostLater("/?for=1h")
		webtest.Pass(0)
		expect.Error(t, r.signal().exitsAfter(ceiling), `server "api"`, "1 request(s) cut")
		expect.Error(t, (<-later).Err)
	})

	onFakeClock(t, "no http.Server", func(t *testing.T) {
		r, _ := withStockServer(t, &crmanager.Server{})
		expect.Error(t, r.exitsAfter(0), `server "api"`, "Server field is nil")
	})
}

func TestALostRequestOfControllerRuntimesServerIsReported(t *testing.T) {
	onFakeClock(t, "ShutdownTimeout passes", func(t *testing.T) {
		r, web := withStockServer(t, &crmanager.Server{Server: sleepingServer(), ShutdownTimeout: new(2 * time.Second)})
		inTime, tooLong := web.Client().PostLater("/?for=2900ms"), web.Client().PostLater("/?for=1h")
		webtest.Pass(0)
		expect.Error(t, r.signal().exitsAfter(3*time.Second), `server "api"`, "ShutdownTimeout of 2s", "1 request(s) cut")
		(<-inTime).Want(t, 200, "slept")
		expect.Error(t, (<-tooLong).Err)
		r.wantOutcome("api", manager.OutcomeFailed)
	})

	onFakeClock(t, "a handler still uses the connection that it hijacked", func(t *testing.T) {
		r, web := withStockServer(t, &crmanager.Server{Server: &http.Server{
			Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				_, _, err := w.(http.Hijacker).Hijack()
				expect.Equal(t, "the error", err, nil)
				<-req.Context().Done()
			}),
		}})
		web.Wire().Send("GET / HTTP/1.1\r\nHost: server\r\n\r\n")
		webtest.Pass(0)
		expect.Error(t, r.signal().exitsAfter(ceiling), `server "api"`, "1 request(s) cut")
		r.wantOutcome("api", manager.OutcomeOverran)
	})
}

// The stock manager's Start returns nil in each of these cases, and no handler is cut.
func TestControllerRuntimesServerKeepsItsExitCode(t *testing.T) {
	onFakeClock(t, "ShutdownTimeout passes with no request", func(t *testing.T) {
		r, web := withStockServer(t, &crmanager.Server{Server: sleepingServer(), ShutdownTimeout: new(time.Second)})
		web.Wire().Send(webtest.RequestStart)
		r.signal().exitsCleanlyAfter(2 * time.Second)
		r.logsOnce("Closed a connection", "a route not yet read")
	})

	onFakeClock(t, "a hijacked connection stays open", func(t *testing.T) {
		r, web := withStockServer(t, &crmanager.Server{Server: &http.Server{
			Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				_, _, err := w.(http.Hijacker).Hijack()
				expect.Equal(t, "the error", err, nil)
			}),
		}})
		w := web.Wire().Send("GET / HTTP/1.1\r\nHost: server\r\n\r\n")
		r.signal().exitsCleanlyAfter((ceiling - ceiling/5) / 10 * 9) // a little before the reserve
		w.AwaitClose()
		r.logsOnce("Closed a connection")
	})

	onFakeClock(t, "a client stalls in its header", func(t *testing.T) {
		r, web := withStockServer(t, &crmanager.Server{Server: sleepingServer()})
		web.Wire().Send(webtest.RequestStart)
		r.signal().exitsCleanlyAfter(2500 * time.Millisecond)
		r.logsOnce("Closed a connection", "a route not yet read")
	})

	onFakeClock(t, "the program calls Shutdown", func(t *testing.T) {
		srv := sleepingServer()
		r, _ := withStockServer(t, &crmanager.Server{Server: srv})
		expect.NoError(t, srv.Shutdown(context.Background()))
		webtest.Pass(time.Minute)
		r.signal().exitsCleanlyAfter(time.Second)
	})
}
