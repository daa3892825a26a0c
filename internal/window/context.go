package window

import (
	"context"

	"github.com/lastcall-k8s/lastcall/internal/process"
)

// origin says where in a window a context came from.
type origin struct {
	window *Window
	task   *record
	group  *Group          // It is nil outside a group.
	label  string          // It is for the goroutines of flush.Go.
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

// stage returns the stage that work from here belongs to.
func (o origin) stage() stage {
	if o.task == nil {
		return runnables
	}
	return o.task.stage
}

// untilCut returns the context that ends when that stage is cut, or when the group is cancelled.
func (o origin) untilCut() context.Context {
	if o.group != nil {
		return o.group.untilCut.Context
	}
	return o.window.untilCut[o.stage()].Context
}

// From returns the window that ctx came from, or nil.
func From(ctx context.Context) *Window { return originOf(ctx).window }

// UntilCut returns the context that limits work which ctx started, and which goes
// on after the signal. ctx must have come from a window.
func UntilCut(ctx context.Context) context.Context { return originOf(ctx).untilCut() }

// Stopping returns a channel that is closed when the server or the window that
// ctx came from is told to stop. For any other context it returns nil.
func Stopping(ctx context.Context) <-chan struct{} {
	switch from := requestOrigin(ctx); {
	case from.server != nil:
		return from.server.Done()
	case from.window != nil:
		return from.window.untilSignal.Done()
	}
	return nil
}

// IsStopping reports whether [Stopping] is closed, or is about to be.
func IsStopping(ctx context.Context) bool {
	from := requestOrigin(ctx)
	return from.window != nil && from.window.IsStopping() || from.server != nil && from.server.Err() != nil
}

// Outliving returns a context with the values of ctx, which ends with limit instead.
func Outliving(ctx, limit context.Context) context.Context {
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

// requestOrigin is originOf for a context that may be that of a gRPC call. Those
// cannot be told from other contexts, except that they can all be cancelled.
func requestOrigin(ctx context.Context) origin {
	from := originOf(ctx)
	if from.window == nil && ctx.Done() != nil {
		if server := process.NewestAdopter(); server != nil {
			return originOf(server)
		}
	}
	return from
}

// AdoptRequests makes contexts from no window count as requests of the server
// whose Serve was given ctx, until ctx ends.
func AdoptRequests(ctx context.Context) { process.AddAdopter(ctx) }
