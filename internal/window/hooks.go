package window

import (
	"context"
	"fmt"
	"time"
)

// hookSet is the hooks of a window. The window's lock guards it.
type hookSet struct {
	tasks []Task
	ctx   context.Context // It is nil until the hooks have started.
	end   context.CancelCauseFunc
}

// cancel ends the hooks' context, and returns when it has ended.
func (h *hookSet) cancel(cause error) {
	if h.ctx == nil {
		return
	}
	// At its deadline the context must end by its own timer, which may lag a little.
	// Only then does a hook see DeadlineExceeded.
	if deadline, _ := h.ctx.Deadline(); time.Now().Before(deadline) {
		h.end(cause)
	}
	<-h.ctx.Done()
}

// startHooks starts the hooks, unless a failure opened the window.
func (w *Window) startHooks() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state == openedBySignal {
		w.launchHooks()
	}
}

// launchHooks starts the hooks once. The caller holds the lock.
func (w *Window) launchHooks() {
	if w.hooks.ctx != nil || w.live.Err() != nil {
		return
	}
	ctx, end := context.WithCancelCause(context.WithoutCancel(w.live))
	ctx, release := context.WithDeadlineCause(ctx, w.clock.read().ceiling(), ErrCeilingExceeded)
	w.hooks.ctx, w.hooks.end = ctx, func(cause error) {
		end(cause)
		release()
	}
	for _, hook := range w.hooks.tasks {
		w.launch(ctx, hook, hooks)
	}
}

// Drained returns a channel that, in a hook, is closed once the window's
// servers, runnables and goroutines have ended, and so have the requests of the
// windows that stop together with it. Outside a hook it is closed already.
func Drained(ctx context.Context) <-chan struct{} {
	from := originOf(ctx)
	if !from.inHook() {
		return closed
	}
	return from.window.together(from.window.drained, func(other *Window) event { return other.requestsDrained })
}

// AfterFlush arranges for f to run after the queues have closed, under the name of
// the hook that ctx came from. Outside a hook it does nothing, and reports false.
func AfterFlush(ctx context.Context, f func(context.Context) error) bool {
	from := originOf(ctx)
	if !from.inHook() || from.window.flushed.happened() {
		return false
	}
	w := from.window
	w.roster.update(func() { from.task.Unlisted = true }) // The report needs the name only once.
	flushed := w.together(w.flushed, func(other *Window) event { return other.flushed })
	w.mu.Lock()
	defer w.mu.Unlock()
	w.launch(outliving(ctx, w.hooks.ctx), Task{Kind: Hook, Name: from.task.Name, Run: func(ctx context.Context) error {
		select {
		case <-flushed:
		case <-ctx.Done():
		}
		if w.noticeCeiling(); ctx.Err() != nil {
			return fmt.Errorf("it never ran, because the queues had not closed: %w", ctx.Err())
		}
		return f(ctx)
	}}, lastHooks)
	return true
}

// together returns a channel that is closed when own has happened, and so has the
// chosen event of each window that stops together with w.
func (w *Window) together(own event, choose func(*Window) event) <-chan struct{} {
	relatives := process.stoppingWith(w)
	if len(relatives) == 0 {
		return own.ch
	}
	events := []event{own}
	for _, relative := range relatives {
		events = append(events, choose(relative))
	}
	all := make(chan struct{})
	go func() {
		for _, e := range events {
			select {
			case <-e.ch:
			case <-w.live.Done():
				return
			}
		}
		close(all)
	}()
	return all
}
