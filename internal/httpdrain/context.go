package httpdrain

import (
	"cmp"
	"context"
	"net/http"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// contexts are those of a server that has begun to serve.
type contexts struct {
	window   context.Context // what Serve was given
	requests context.Context // the parent of every connection's context
	cancel   context.CancelCauseFunc
}

// newContexts gives requests the window's values. base is what the program's
// BaseContext returned, or nil; requests have its values too, and end with it.
func newContexts(window, base context.Context, srv *http.Server) *contexts {
	parent := window
	if base != nil {
		parent = withFallbackValues{base, window}
	}
	requests, cancel := context.WithCancelCause(context.WithValue(parent, http.ServerContextKey, srv))
	return &contexts{window, requests, cancel}
}

// cancelRequests returns once every request knows why it has ended.
func (c *contexts) cancelRequests() {
	c.cancel(cmp.Or(context.Cause(c.window), window.ErrShuttingDown))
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
