package interop_test

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/serve"
)

func fastServer(l net.Listener, handler fasthttp.RequestHandler) *serve.Server {
	srv := &fasthttp.Server{Handler: handler, CloseOnShutdown: true}
	return serve.Custom("fast", func() error { return srv.Serve(l) }, srv.ShutdownWithContext)
}

type hook func(context.Context) error

func (h hook) OnShutdown(ctx context.Context) error { return h(ctx) }

func TestFasthttpServesThroughTheDelayAndFinishesItsRequests(t *testing.T) {
	l, entered, release := listen(), make(chan struct{}), make(chan struct{})
	var finished atomic.Bool
	s := startService(t, 2*time.Second,
		fastServer(l, func(ctx *fasthttp.RequestCtx) {
			if string(ctx.Path()) == "/slow" {
				close(entered)
				<-release
				finished.Store(true)
			}
			ctx.SetBodyString("served")
		}),
		flush.NewRunnable("database", flush.AfterDrain(hook(func(context.Context) error {
			expect.Equal(t, "the request had finished before the hook", finished.Load(), true)
			return nil
		}))))
	slow := make(chan string)
	go func() { slow <- post(l, "/slow") }()
	<-entered

	s.signal()
	expect.Equal(t, "the answer during the delay", post(l, "/"), "200 OK served")
	awaitClosed(t, l)
	close(release)
	expect.Equal(t, "the answer after the delay", <-slow, "200 OK served")
	expect.NoError(t, s.wait())
}

func TestFasthttpIsCutAndNamed(t *testing.T) {
	ctx, signal := context.WithCancel(t.Context())
	l := listen()
	server := fastServer(l, func(*fasthttp.RequestCtx) { signal(); <-t.Context().Done() })
	go post(l, "/")
	err := serve.Run(ctx, serve.Options{GracePeriod: time.Second, DrainDelay: new(time.Duration), Logger: new(logtest.Log).Logger()}, server)
	expect.Error(t, err, `server "fast"`)
	expect.Equal(t, "it is an overrun", errors.Is(err, flush.ErrCeilingExceeded), true)
}

// fasthttp forgets a shutdown that comes before its Serve.
func TestFasthttpStopsRightAfterItsStart(t *testing.T) {
	for range 10 {
		s := startService(t, 0, fastServer(listen(), func(*fasthttp.RequestCtx) {}))
		s.signal()
		expect.NoError(t, s.wait())
	}
}
