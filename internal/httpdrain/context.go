package httpdrain

import (
	"cmp"
	"context"
	"net/http"
	"sync/atomic"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// contexts are those of a server that has begun to serve.
type contexts struct {
	given    context.Context // what Serve was given
	requests context.Context // the parent of every connection's context
	cancel   context.CancelCauseFunc
	log      logr.Logger // It writes to the logger of given, and cannot block.

	// Every reply asks these two, which is cheaper than asking given.
	shutdown   *window.Window
	toldToStop atomic.Bool // It can lag behind the window by a moment.
}

// newContexts gives requests the window's values. base is what the program's
// BaseContext returned, or nil; requests have its values too, and end with it.
func newContexts(given, base context.Context, srv *http.Server) *contexts {
	parent := given
	if base != nil {
		parent = withFallbackValues{base, given}
	}
	requests, cancel := context.WithCancelCause(context.WithValue(parent, http.ServerContextKey, srv))
	c := &contexts{given: given, requests: requests, cancel: cancel, shutdown: window.From(given)}
	c.log = guard.LogOf(given)
	go func() {
		select {
		case <-window.Stopping(given):
		case <-given.Done():
		}
		c.toldToStop.Store(true)
	}()
	return c
}

func (c *contexts) isStopping() bool { return c.toldToStop.Load() || c.shutdown.IsStopping() }

// cancelRequests returns once every request knows why it has ended.
func (c *contexts) cancelRequests() {
	c.cancel(cmp.Or(context.Cause(c.given), window.ErrShuttingDown))
}

type withFallbackValues struct {
	context.Context
	fallback context.Context
}

func (c withFallbackValues) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.fallback.Value(key)
}
