package serve_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
	"github.com/lastcall-k8s/lastcall/serve"
)

// runHTTP serves srv under Run.
func runHTTP(r *webtest.Rig, srv *http.Server, delay time.Duration) *webtest.Rig {
	opts := serve.Options{GracePeriod: time.Minute, DrainDelay: &delay, Logger: r.Log.Logger()}
	return r.Run(func(ctx context.Context) error { return serve.Run(ctx, opts, serve.HTTP("api", srv, r.Listener)) })
}

func TestHTTPServesThroughTheDelayAndDrains(t *testing.T) {
	webtest.EachInMemory(t, webtest.All, func(t *testing.T, r *webtest.Rig) {
		runHTTP(r, r.NewServer(t, http.HandlerFunc(webtest.Sleep)), 2*time.Second)
		early := r.Client().PostLater("/?for=3s")
		webtest.Pass(0)
		r.Signal()
		webtest.Pass(1500 * time.Millisecond)
		r.Client().Post("/?for=2s").Want(t, 200, "slept")
		(<-early).Want(t, 200, "slept")
		r.WantExit(3500 * time.Millisecond)
	})
}

func TestHTTPBreaksNoKeptAliveConnection(t *testing.T) {
	webtest.EachInMemory(t, webtest.HTTP1Only, func(t *testing.T, r *webtest.Rig) {
		load := runHTTP(r, r.NewServer(t, http.HandlerFunc(webtest.Sleep)), 0).KeepAlive(32)
		r.Signal()
		expect.Equal(t, "broken requests", load.Wait(), 0)
		r.WantExit(0)
	})
}

func TestHTTPWithoutAListenerBindsAddr(t *testing.T) {
	r := webtest.OnLoopback(t, webtest.HTTP1)
	addr := r.Listener.Addr().String()
	err := serve.HTTP("api", &http.Server{Addr: addr}, nil).Start(t.Context())
	expect.Error(t, err, `server "api"`, addr, "address already in use")

	bound := make(chan net.Listener, 1)
	r.Listener = (*net.TCPListener)(nil)
	runHTTP(r, &http.Server{
		Addr: "127.0.0.1:0", Handler: webtest.Say("hello"),
		BaseContext: func(l net.Listener) context.Context { bound <- l; return context.Background() },
	}, 0)
	r.Dial = webtest.DialTo(<-bound)
	r.Client().Post("/").Want(t, 200, "hello")
}

func TestANilHTTPServerIsAnError(t *testing.T) {
	r := webtest.OnLoopback(t, webtest.HTTP1)
	expect.Error(t, runHTTP(r, nil, 0).Wait(), `server "api"`, "the http.Server is nil")
	_, err := r.Listener.Accept()
	expect.Error(t, err, "closed")
	expect.Error(t, serve.HTTP("api", nil, nil).Start(t.Context()), "the http.Server is nil")
}

func TestEndAtSignalEndsOnlyItsOwnRequests(t *testing.T) {
	webtest.EachInMemory(t, webtest.All, func(t *testing.T, r *webtest.Rig) {
		mux := http.NewServeMux()
		mux.HandleFunc("/sleep", webtest.Sleep)
		mux.Handle("/events/{topic}", serve.EndAtSignal(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			<-req.Context().Done()
			fmt.Fprint(w, req.PathValue("topic"), " ended after ", time.Since(r.Signalled))
		})))
		c := runHTTP(r, r.NewServer(t, mux), time.Second).Client()
		stream, order := c.PostLater("/events/news"), c.PostLater("/sleep?for=62s")
		webtest.Pass(time.Minute)
		r.Signal()
		(<-stream).Want(t, 200, "news ended after 0s")
		webtest.Pass(500 * time.Millisecond)
		r.Client().Post("/events/late").Want(t, 200, "late ended after 500ms")
		(<-order).Want(t, 200, "slept")
		r.WantExit(2 * time.Second)
	})
}

func TestEndAtSignalChangesNothingElsewhere(t *testing.T) {
	reply := httptest.NewRecorder()
	serve.EndAtSignal(http.HandlerFunc(webtest.Sleep)).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/?for=1ms", nil))
	expect.Equal(t, "the answer", reply.Body.String(), "slept")
}
