package interop_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/serve"
)

const requests = 20

// front is an HTTP server whose handlers use a backend only after the drain delay.
type front struct {
	*serve.Server
	listener net.Listener
	entered  sync.WaitGroup
	release  chan struct{}
}

func newFront(useBackend func(context.Context) error) *front {
	f := &front{listener: listen(), release: make(chan struct{})}
	f.entered.Add(requests)
	f.Server = serve.HTTP("front", &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.entered.Done()
		<-f.release
		fmt.Fprint(w, useBackend(r.Context()))
	})}, f.listener)
	return f
}

// stopUnderRequests wants every request, and the stop, to succeed.
func (f *front) stopUnderRequests(t *testing.T, s *service) {
	var clients sync.WaitGroup
	for range requests {
		clients.Go(func() { expect.Equal(t, "the answer", post(f.listener, "/"), "200 OK <nil>") })
	}
	f.entered.Wait()
	s.signal()
	awaitClosed(t, f.listener)
	time.Sleep(200 * time.Millisecond) // A part that is no backend would have stopped by now.
	close(f.release)
	clients.Wait()
	expect.NoError(t, s.wait())
}

func TestAGRPCServerOutlastsItsGateway(t *testing.T) {
	l := listen()
	gateway := newFront(newGRPCClient(t, l))
	gateway.stopUnderRequests(t, startService(t, 0, serve.Backend(serve.GRPC("rpc", newGRPCServer(), l)), gateway.Server))
	awaitClosed(t, l)
}

// worker counts the jobs that it takes.
type worker struct {
	jobs chan struct{}
	done int
}

func (w *worker) Start(ctx context.Context) error {
	for {
		select {
		case <-w.jobs:
			w.done++
		case <-ctx.Done():
			return nil
		}
	}
}

func TestAWorkerOutlastsTheHandlersThatFeedIt(t *testing.T) {
	w := &worker{jobs: make(chan struct{})}
	web := newFront(func(ctx context.Context) error {
		select {
		case w.jobs <- struct{}{}:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	saved := 0
	save := flush.NewRunnable("count", flush.AfterDrain(hook(func(context.Context) error { saved = w.done; return nil })))
	web.stopUnderRequests(t, startService(t, 0, web.Server, serve.Backend(w), save))
	expect.Equal(t, "jobs done before the hook", saved, requests)
}
