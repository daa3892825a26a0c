package window

import (
	"context"
	"slices"
	"time"
)

// Fail opens the window with no hooks and no drain delay: requests in flight
// finish and queues deliver. Run returns err.
func (w *Window) Fail(err error) { w.stop(err, func() { w.open(err, false) }) }

// FailAsSignal does what the signal does, and Run returns err.
func (w *Window) FailAsSignal(err error) { w.stop(err, func() { w.startHooks(err) }) }

// Abort ends the window at once: only parking is waited for. Run returns err.
func (w *Window) Abort(err error) {
	w.stop(err, func() {
		w.open(err, false)
		if w.live.Err() == nil {
			w.abortAt = time.Now()
			w.cut(Interrupted, err)
		}
	})
}

// stop records a failure, if any, and applies a way of stopping.
func (w *Window) stop(failure error, how func()) {
	w.mu.Lock()
	if w.ended {
		w.mu.Unlock()
		return
	}
	w.noticeSignal()
	if failure != nil && !slices.ContainsFunc(w.failures, isError(failure)) {
		w.failures = append(w.failures, failure)
	}
	how()
	w.advance()
	w.mu.Unlock()
	w.hurryQueues()
}

// noticeSignal runs before anything else is decided, so that an event which the
// signal caused is never taken for a failure that came before it.
func (w *Window) noticeSignal() {
	if w.Signalled() {
		w.startHooks(ErrShuttingDown)
	}
}

// open starts the clock and cancels the runnables.
func (w *Window) open(cause error, withDelay bool) {
	if w.openedAt.IsZero() {
		w.openedAt = time.Now()
		w.endWork(cause)
		if !withDelay {
			w.delayOver.fire()
		}
		w.schedule()
	}
}

// startHooks opens the window in full. If a failure has opened it already, the
// hooks get what is left, unless the queues that they may use have closed.
func (w *Window) startHooks(cause error) {
	if w.hookCtx != nil || isClosed(w.quiet.ch) || w.live.Err() != nil {
		return
	}
	w.open(cause, true)
	// The deadline comes from here, not from Live, so that a hook sees
	// DeadlineExceeded at the ceiling.
	ctx, endEarly := context.WithCancelCause(context.WithValue(context.WithoutCancel(w.live), hookKey{}, w))
	ctx, release := context.WithDeadlineCause(ctx, w.ceiling(), ErrCeilingExceeded)
	w.hookCtx = ctx
	w.endHooks = func(cause error) {
		if deadline, _ := ctx.Deadline(); time.Now().Before(deadline) {
			endEarly(cause)
			release()
		}
		<-ctx.Done() // its own timer may lag, and a hook must not take a cut drain for a finished one
	}
	for _, hook := range w.hooks {
		w.launch(ctx, hook)
	}
}

// ceiling returns the time at which an open window ends.
func (w *Window) ceiling() time.Time { return w.openedAt.Add(w.budget.Limits().Ceiling) }

// schedule sets, or sets again, the timers of an open window.
func (w *Window) schedule() {
	w.stopTimers()
	at := func(t time.Time, f func()) {
		if wait := time.Until(t); wait > 0 {
			w.timers = append(w.timers, time.AfterFunc(wait, f))
		} else {
			go f()
		}
	}

	at(w.openedAt.Add(w.budget.Limits().DrainDelay), w.delayOver.fire)
	at(w.plan().ParkAt, w.rescueStraysEarly)
	at(w.ceiling().Add(-stackLead), w.takeStacks)
	at(w.ceiling(), func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.noticeCeiling()
	})
}

func (w *Window) stopTimers() {
	for _, timer := range w.timers {
		timer.Stop()
	}
	w.timers = nil
}

// noticeCeiling runs before a participant's end is recorded, so that one which
// returned because of the ceiling counts as overrun, whatever it returned.
func (w *Window) noticeCeiling() {
	if !w.openedAt.IsZero() && w.live.Err() == nil && !time.Now().Before(w.ceiling()) {
		w.cut(Overran, ErrCeilingExceeded)
	}
}

// cut settles the outcome of everything still running, and only then cancels
// it, while servers can still say what they were doing.
func (w *Window) cut(outcome Outcome, cause error) {
	for _, t := range w.tasks {
		if t.outcome != "" || t.Due != nil && !isClosed(t.Due) {
			continue
		}
		t.outcome, t.duration = outcome, time.Since(w.openedAt)
		if t.inFlight != nil {
			t.detail = t.inFlight()
		}
	}
	w.delayOver.fire()
	w.endLive(cause)
	if w.endHooks != nil {
		w.endHooks(cause)
	}
}

// advance fires the events that the counts of running participants allow.
func (w *Window) advance() {
	if w.openedAt.IsZero() {
		return
	}
	for _, step := range []struct {
		left int
		done event
	}{
		{w.running[KindServer], w.serversDrained},
		{w.running[Runnable] + w.running[Controller], w.drained},
		{w.running[Hook], w.quiet},
		{w.running[Lease] + w.running[Cache], w.idle},
	} {
		if step.left > 0 {
			return
		}
		step.done.fire()
	}
}
