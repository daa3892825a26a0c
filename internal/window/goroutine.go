package window

import (
	"context"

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
			if err != nil {
				LogGoroutineError(live, w.log, name, err)
			}
			if group != nil {
				group.count(-1)
			}
			w.roster.removeGoroutine(name, s)
		})
	}()
	return true
}

// LogGoroutineError logs how a goroutine failed. A cancellation at the ceiling is
// left out, because the result names it.
func LogGoroutineError(ctx context.Context, log logr.Logger, name string, err error) {
	if cause := context.Cause(ctx); cause != ErrCeilingExceeded || !onlySaysStopped(err, cause) { //nolint:errorlint // A cause is never wrapped.
		log.Error(err, "Goroutine failed", append([]any{"name", name}, PanicStack(err)...)...)
	}
}
