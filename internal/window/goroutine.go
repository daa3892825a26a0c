package window

import (
	"context"
	"sync"

	"github.com/go-logr/logr"
)

// Go is flush.Go. It reports false, and runs nothing, if ctx came from no window.
func Go(ctx context.Context, name string, f func(context.Context) error) bool {
	from := requestOrigin(ctx)
	w, group, s := from.window, from.group, goroutines
	if w == nil {
		return false
	}
	if from.inHook() {
		s = hooks // It may wait for the drain, as its hook may.
	}
	w.roster.addGoroutine(name, s)
	if group != nil {
		group.count(+1)
	}
	live := outliving(ctx, from.live())
	go func() {
		Guard(func() error { return f(live) }, func(err error) {
			// A cancellation at the ceiling is not logged here, because the result names it.
			if err != nil && (!w.overran() || !onlySaysStopped(err, ErrCeilingExceeded)) {
				logGoroutineError(w.log, name, err)
			}
			if group != nil {
				group.count(-1)
			}
			w.roster.removeGoroutine(name, s)
		})
	}()
	return true
}

// unprotectedWarning is for the time when no window runs. Each window has its own.
var unprotectedWarning sync.Once

// GoUnprotected is flush.Go for a context that came from no window. It logs to a
// window that is running, or else to the given logger.
func GoUnprotected(ctx context.Context, log logr.Logger, name string, f func(context.Context) error) {
	warning := &unprotectedWarning
	if w := process.newest(); w != nil {
		log, warning = w.log, &w.unprotectedWarning
	}
	warning.Do(func() {
		log.Info("The shutdown will not wait for this goroutine, because its context did not come from lastcall",
			"name", name, "hint", "give flush.Go the context of a request, a reconcile, a runnable or a hook")
	})
	go Guard(func() error { return f(context.WithoutCancel(ctx)) }, func(err error) {
		if err != nil {
			logGoroutineError(log, name, err)
		}
	})
}

func logGoroutineError(log logr.Logger, name string, err error) {
	log.Error(err, "Goroutine failed", append([]any{"name", name}, PanicStack(err)...)...)
}
