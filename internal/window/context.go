package window

import (
	"context"
	"slices"
	"sync"
)

// origin says where in a window a context came from.
type origin struct {
	window *Window
	task   *record
	group  *Group          // It is nil outside a group.
	server context.Context // In a request, it ends when the server is told to stop.
}

type originKey struct{}

func withOrigin(ctx context.Context, from origin) context.Context {
	return context.WithValue(ctx, originKey{}, &from)
}

// originOf returns the zero origin for a context that came from no window.
func originOf(ctx context.Context) origin {
	if from, ok := ctx.Value(originKey{}).(*origin); ok {
		return *from
	}
	return origin{}
}

func (o origin) inHook() bool { return o.task != nil && o.task.Kind == Hook }

// live returns the context that ends at the ceiling, or when the group is cancelled.
func (o origin) live() context.Context {
	if o.group != nil {
		return o.group.live
	}
	return o.window.live
}

// From returns the window that ctx came from, or nil.
func From(ctx context.Context) *Window { return originOf(ctx).window }

// InHook reports whether ctx came from a hook.
func InHook(ctx context.Context) bool { return originOf(ctx).inHook() }

// LiveFor returns the context that limits work which ctx started, and which goes
// on after the signal. ctx must have come from a window.
func LiveFor(ctx context.Context) context.Context { return originOf(ctx).live() }

// Stopping returns a channel that is closed when the server or the window that
// ctx came from is told to stop. For any other context it returns nil.
func Stopping(ctx context.Context) <-chan struct{} {
	switch from := requestOrigin(ctx); {
	case from.server != nil:
		return from.server.Done()
	case from.window != nil:
		return from.window.work.Done()
	}
	return nil
}

// IsStopping reports whether [Stopping] is closed, or is about to be.
func IsStopping(ctx context.Context) bool {
	from := requestOrigin(ctx)
	return from.window != nil && from.window.IsStopping() || from.server != nil && from.server.Err() != nil
}

// outliving returns a context with the values of ctx, which ends with limit instead.
func outliving(ctx, limit context.Context) context.Context {
	return &outlivingContext{limit, context.WithoutCancel(ctx)}
}

type outlivingContext struct {
	context.Context
	values context.Context
}

// Value also asks the limit, which is how context.Cause finds the limit's cause.
func (c *outlivingContext) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

// adopters lists the running servers that cannot give their requests a context,
// as a gRPC server cannot.
var adopters originList

// requestOrigin is originOf for a context that may be such a request's. Those
// cannot be told from other contexts, except that they can all be cancelled.
func requestOrigin(ctx context.Context) origin {
	from := originOf(ctx)
	if from.window == nil && ctx.Done() != nil {
		return adopters.newest()
	}
	return from
}

// AdoptRequests makes contexts from no window count as requests of the server
// whose Serve was given ctx, until ctx ends.
func AdoptRequests(ctx context.Context) {
	from := originOf(ctx)
	adopters.add(&from)
	context.AfterFunc(ctx, func() { adopters.remove(&from) })
}

type originList struct {
	mu      sync.Mutex
	origins []*origin
}

func (l *originList) add(o *origin) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.origins = append(l.origins, o)
}

func (l *originList) remove(o *origin) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.origins = slices.DeleteFunc(l.origins, func(other *origin) bool { return other == o })
}

func (l *originList) newest() origin {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.origins) == 0 {
		return origin{}
	}
	return *l.origins[len(l.origins)-1]
}
