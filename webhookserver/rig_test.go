package webhookserver_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

func TestMain(m *testing.M) {
	logf.SetLogger(logr.Discard())
	webtest.ClearEnv()
	goleak.VerifyTestMain(m)
}

// rig is a server with a way to reach it, to signal it and to see it end.
type rig struct {
	*webhookserver.Server[flush.AppShutdown]
	*webtest.Rig
	opts webhookserver.Options
}

// inMemory runs test for each protocol on a fake clock.
func inMemory(t *testing.T, protocols []webtest.Protocol, test func(*testing.T, *rig)) {
	webtest.EachInMemory(t, protocols, func(t *testing.T, r *webtest.Rig) { test(t, newRig(r)) })
}

func newRig(base *webtest.Rig) *rig {
	r := &rig{Rig: base}
	r.opts = webhookserver.Options{Name: "web", PlainHTTP: !r.TLS, Listener: r.Listener, Logger: r.Log.Logger()}
	if r.TLS {
		r.opts.CertDir = r.T.TempDir()
		webtest.WriteKeyPair(r.T, r.opts.CertDir, "tls", "first")
	}
	return r
}

// build makes the server, with /sleep on it.
func (r *rig) build(state flush.AppShutdown) *rig {
	r.Server = webhookserver.NewWithState(r.opts, state)
	r.handle("/sleep", webtest.Sleep)
	return r
}

func (r *rig) handle(pattern string, handler http.HandlerFunc) {
	if r.Server == nil {
		r.build(flush.NoState{})
	}
	r.WebhookMux().Handle(pattern, handler)
}

func (r *rig) start() *rig { return r.startWith(context.WithCancel(context.Background())) }

func (r *rig) startWith(ctx context.Context, cancel context.CancelFunc) *rig {
	if r.Server == nil {
		r.build(flush.NoState{})
	}
	r.Launch(ctx, cancel, r.Start)
	return r
}
