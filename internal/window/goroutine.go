package window

import (
	"context"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/process"
)

// Go is flush.Go.
func Go(ctx context.Context, name string, f func(context.Context) error) {
	from := requestOrigin(ctx)
	w := from.window
	if w == nil {
		goUnprotected(ctx, name, f)
		return
	}
	count, group := w.roster.addGoroutine(goroutineKey{name, from.stage()}), from.group
	if group != nil {
		group.count(+1)
	}
	label, live := from.label, Outliving(ctx, from.untilCut())
	go func() {
		ctx := process.Label(live, label, name)
		guard.Run(func() error { return f(ctx) }, func(err error) {
			guard.Detach()
			if err != nil {
				w.goroutineFailed(ctx, count.goroutineKey, err)
			}
			if group != nil {
				group.count(-1)
			}
			w.roster.removeGoroutine(count)
		})
	}()
}

// goroutineFailed logs an error. During a shutdown that also goes into the result,
// unless the goroutine was cut and so is there already.
func (w *Window) goroutineFailed(ctx context.Context, key goroutineKey, err error) {
	wasCut := w.untilCut[key.stage].Err() != nil
	if wasCut && outcomeOfStop(err, context.Cause(ctx)) != Failed {
		return
	}
	if w.noticeSignal(); w.opened.happened() && !wasCut {
		w.roster.addFailedGoroutine(key.name, err, w.clock.read())
	}
	logGoroutineError(w.Log(), key.name, err)
}

// goUnprotected is flush.Go for a context that came from no window.
func goUnprotected(ctx context.Context, name string, f func(context.Context) error) {
	warn := process.FirstForeignContext()
	go func() {
		if warn {
			process.Log().Info("The shutdown will not wait for this goroutine, because its context did not come from lastcall",
				"name", name, "hint", "give flush.Go the context of a request, a reconcile, a runnable or a hook")
		}
		guard.Run(func() error { return f(context.WithoutCancel(ctx)) }, func(err error) {
			if err != nil {
				logGoroutineError(process.Log(), name, err)
			}
		})
	}()
}

func logGoroutineError(log logr.Logger, name string, err error) {
	log.Error(err, "Goroutine failed", append([]any{"name", name}, guard.PanicStack(err)...)...)
}
