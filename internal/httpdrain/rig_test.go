package httpdrain_test

import (
	"context"
	"crypto/tls"
	"log"
	"net/http"
	"testing"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"

	"github.com/lastcall-k8s/lastcall/internal/httpdrain"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

func TestMain(m *testing.M) {
	webtest.ClearEnv()
	goleak.VerifyTestMain(m)
}

// rig is a server with no timeouts and with /sleep on it, in a window of its own.
type rig struct {
	*webtest.Rig
	mux  *http.ServeMux
	srv  *http.Server
	opts httpdrain.Options
}

func inMemory(t *testing.T, protocols []webtest.Protocol, test func(*testing.T, *rig)) {
	webtest.EachInMemory(t, protocols, func(t *testing.T, r *webtest.Rig) { test(t, newRig(r)) })
}

func onLoopback(t *testing.T, protocols []webtest.Protocol, test func(*testing.T, *rig)) {
	webtest.EachOnLoopback(t, protocols, func(t *testing.T, r *webtest.Rig) { test(t, newRig(r)) })
}

func newRig(base *webtest.Rig) *rig {
	r := &rig{Rig: base, mux: http.NewServeMux(), opts: httpdrain.Options{Configure: httpdrain.TLSFromServer}}
	r.srv = r.NewServer(r.T, r.mux)
	r.srv.ErrorLog = log.New(problems{r.Log.Logger()}, "", 0)
	r.handle("/sleep", webtest.Sleep)
	return r
}

// problems puts what net/http logs into the rig's log.
type problems struct{ log logr.Logger }

func (p problems) Write(text []byte) (int, error) {
	p.log.Info("net/http", "problem", string(text))
	return len(text), nil
}

func (r *rig) handle(pattern string, handler http.HandlerFunc) { r.mux.Handle(pattern, handler) }

// withTLSListener moves TLS from the server to its listener.
func (r *rig) withTLSListener() *rig {
	r.srv.TLSConfig.NextProtos = []string{"h2", "http/1.1"}
	r.Listener, r.srv.TLSConfig = tls.NewListener(r.Listener, r.srv.TLSConfig), nil
	return r
}

func (r *rig) start() *rig { return r.startWith(context.WithCancel(context.Background())) }

func (r *rig) startWith(ctx context.Context, cancel context.CancelFunc) *rig {
	r.opts.Listener = r.Listener
	part := &window.Part{Name: "web", Log: r.Log.Logger(), Server: httpdrain.New(r.srv, r.opts)}
	r.Launch(ctx, cancel, part.Start)
	return r
}
