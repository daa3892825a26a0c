package window

import (
	"context"
	"errors"
	"slices"
	"time"
)

// After a cut, participants get a moment to notice it before Run returns.
const (
	waitAfterCeiling = 10 * time.Millisecond
	waitAfterAbort   = 50 * time.Millisecond
)

// setAlarms arranges everything that happens by the clock.
func (w *Window) setAlarms() {
	w.clock.at(reading.endOfDelay, w.drainDelayPassed.fire)
	w.clock.at(func(r reading) time.Time { return r.plan().ParkAt }, w.rescueForgottenQueues)
	w.clock.at(func(r reading) time.Time { return r.ceiling().Add(-stackLead) }, w.stacks.take)
	w.clock.at(reading.ceiling, w.cutAtCeiling)
}

// noticeCeiling runs before a participant's end is recorded, so that one which
// returned because of the ceiling counts as overrun, whatever it returned.
func (w *Window) noticeCeiling() {
	if now := w.clock.read(); now.isOpen() && now.elapsed() >= now.limits.Ceiling {
		w.cutAtCeiling()
	}
}

// overran reports whether the ceiling has cut the window.
func (w *Window) overran() bool { return errors.Is(context.Cause(w.live), ErrCeilingExceeded) }

func (w *Window) cutAtCeiling() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cut(Overran, ErrCeilingExceeded)
}

// cut gives the outcome to everything that is still running, and only then
// cancels it, while servers can still say what they were doing. The caller holds
// the lock.
func (w *Window) cut(outcome Outcome, cause error) {
	if w.live.Err() != nil {
		return
	}
	wait := waitAfterCeiling
	if outcome == Interrupted {
		wait = waitAfterAbort
		w.clock.noteAbort()
	}
	w.roster.cutOff(outcome, w.clock.read().elapsed())
	w.cancelEverything(cause)
	time.AfterFunc(wait, w.waitingOver.fire)
}

// cancelEverything ends the hooks' context before that of requests, so that a
// hook never takes a drain that was cut for one that finished. The caller holds
// the lock.
func (w *Window) cancelEverything(cause error) {
	w.hooks.cancel(cause)
	w.endLive(cause)
	w.drainDelayPassed.fire()
}

// stopSupport ends Support. Caches whose turn comes in the window's last moments
// are late because of the others, and lose nothing by it, so they are not blamed.
func (w *Window) stopSupport() {
	if time.Now().Before(w.plan().ParkAt) {
		w.cachesToldInTime.fire()
	}
	w.endSupport(ErrShuttingDown)
}

// end releases the window's timers and contexts, and gives the account.
func (w *Window) end(queues []QueueResult) Result {
	w.mu.Lock()
	w.cancelEverything(ErrShuttingDown)
	w.mu.Unlock()

	tasks := w.roster.records()
	var stacks map[string]string
	if slices.ContainsFunc(tasks, func(t record) bool { return t.outcome == Overran }) {
		stacks = w.stacks.await()
	}
	w.clock.stop()

	result := w.result(tasks, stacks, queues)
	ctx, cancel := context.WithDeadline(context.Background(), w.plan().ParkBy)
	defer cancel()
	LogUntil(ctx, func() { result.log(w.log) })
	return result
}
