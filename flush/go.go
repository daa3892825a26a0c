package flush

import (
	"context"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// Go runs f in a goroutine that the shutdown waits for. ctx is a request's, a
// reconcile's, a runnable's or a hook's. f's context keeps the values of ctx, but
// is not cancelled with it. It ends when the shutdown's time is up. Queues stay
// open until f has returned.
//
// The drain also waits for a bare go statement, but only while such goroutines keep
// ending. Go is the exact way: it has a name, an error and a live context.
//
// An error or a panic is logged under the name, and stops nothing. After the signal
// it is also in the report. Goroutines that are cut are reported by name, with a count.
//
// A goroutine that a reconcile starts is the leader's work. The lease is kept
// until it returns, and losing the lease cancels it.
//
// If ctx did not come from lastcall, nothing can wait for f. It then runs as a
// plain goroutine, and the log says so once. But while a server from serve.GRPC or
// serve.Custom runs, any context that can be cancelled counts as a request's, and f is
// waited for. So start an endless loop with a go statement in main, or give it to serve.Run.
func Go(ctx context.Context, name string, f func(context.Context) error) { window.Go(ctx, name, f) }
