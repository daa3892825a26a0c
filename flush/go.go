package flush

import (
	"context"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// Go runs f in a goroutine that the shutdown waits for. ctx is a request's, a
// reconcile's, a runnable's or a hook's. f's context keeps the values of ctx, but
// is not cancelled with it. It ends at the ceiling, the time limit of the whole
// shutdown. Queues stay open until f has returned.
//
// An error or a panic is logged under the name, and stops nothing. Goroutines
// that are still running at the ceiling are reported by name, with a count.
//
// A goroutine that a reconcile starts is the leader's work. The lease is kept
// until it returns, and losing the lease cancels it.
//
// If ctx did not come from lastcall, nothing can wait for f. It then runs as a
// plain goroutine, and the log says so once.
func Go(ctx context.Context, name string, f func(context.Context) error) {
	if !window.Go(ctx, name, f) {
		window.GoUnprotected(ctx, defaultLogger(), name, f)
	}
}
