package window

import (
	"context"
	"slices"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/guard"
)

// After a cut, participants get a moment to return before the order goes on.
const (
	momentAfterCeiling   = 10 * time.Millisecond
	momentAfterAbort     = 50 * time.Millisecond
	maxMomentInReserve   = 100 * time.Millisecond
	momentForInterrupted = 50 * time.Millisecond // Whether a reconcile returns in it decides the exit code.
)

// The end of Run must fit into 100 ms after the ceiling, with 10,000 goroutines.
const (
	// Stacks are taken this long before a cut: a participant that obeys its context is
	// gone after it, and the profile's cost stays off the exit.
	stackLead = 20 * time.Millisecond
	// The exit waits for the stacks until this long after the ceiling,
	stackWait = 50 * time.Millisecond
	// and then this long for the logger.
	logWait = 20 * time.Millisecond
	// Before the ceiling it waits longer for each, but not for ever.
	maxExitWait = 2 * time.Second
)

// setAlarms arranges everything that happens by the clock.
func (w *Window) setAlarms() {
	w.clock.at(func(l budget.Limits) time.Duration { return l.DrainDelay }, func() {
		if !w.delayElapsed.happened() {
			w.logShortenedDelay()
		}
		w.delayElapsed.fire()
	})
	// The webhook server needs a moment to close, or a runnable that hangs would make it overrun too.
	w.clock.at(func(l budget.Limits) time.Duration {
		return l.Cut[budget.Drain] - min(250*time.Millisecond, l.Ceiling/10)
	}, w.runnablesEnded.fire)
	for turn := range budget.Turns {
		w.clock.at(func(l budget.Limits) time.Duration { return l.Cut[turn] - stackLead }, func() { w.takeStacks(turn) })
		w.clock.at(func(l budget.Limits) time.Duration { return l.Cut[turn] }, func() { w.cutThrough(turn) })
	}
}

// takeStacks keeps the stacks of what is about to be cut.
func (w *Window) takeStacks(turn budget.Turn) {
	if !w.roster.empty(stagesOf(turn, turn)) {
		w.stacks[turn].Store(new(w.census.Now()))
	}
}

// noticeCeiling runs before a participant's end is recorded, so that one which
// returned because of its deadline counts as overrun, whatever it returned.
func (w *Window) noticeCeiling() {
	if now := w.clock.read(); now.isOpen() && now.elapsed() >= now.limits.Cut[budget.Last] {
		w.cutThrough(budget.Last)
	}
}

// cutThrough cuts a turn, those before it, and those that end at the same time.
func (w *Window) cutThrough(turn budget.Turn) {
	limits := w.Limits()
	for turn < budget.Last && limits.Cut[turn+1] <= limits.Cut[turn] {
		turn++
	}
	moment := momentAfterCeiling
	switch {
	case turn < budget.Last:
		moment = min(maxMomentInReserve, limits.Reserve/10)
	case w.roster.hasInterruptible():
		moment = momentForInterrupted
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cut(Overran, ErrCeilingExceeded, moment, stagesOf(budget.Drain, turn)...)
}

// cut gives the outcome to everything that is still running in the stages, and only
// then cancels it, while servers can still say what they were doing. The caller holds
// the lock.
func (w *Window) cut(outcome Outcome, cause error, moment time.Duration, stages ...stage) {
	stages = slices.DeleteFunc(stages, func(s stage) bool { return w.untilCut[s].Err() != nil })
	if len(stages) == 0 {
		return
	}
	w.roster.cutOff(stages, outcome, w.clock.read(), w.cachesToldInTime.happened())
	w.cancel(cause, stages)
	time.AfterFunc(moment, func() { w.roster.giveUp(stages) })
}

// cancel ends the later stages first, so that a hook whose own time is up never takes
// a drain that was cut for one that finished. The caller holds the lock.
func (w *Window) cancel(cause error, stages []stage) {
	for _, s := range slices.Backward(stages) {
		w.hooks.cancel(s, cause)
		w.untilCut[s].end(cause)
	}
}

// stopCaches ends the caches' context. Caches whose turn comes in the window's last
// moments are late because of the others, and lose nothing by it, so they are not blamed.
func (w *Window) stopCaches() {
	if time.Now().Before(w.planFor(budget.Last).ParkAt) {
		w.cachesToldInTime.fire()
	}
	w.untilCachesStop.end(ErrShuttingDown)
}

// end releases the window's timers and contexts, and gives the account.
func (w *Window) end(queues *queueCloser) Result {
	w.mu.Lock()
	w.cancel(ErrShuttingDown, stagesOf(budget.Drain, budget.Last))
	w.mu.Unlock()
	w.clock.stop()
	w.untilExit.end(ErrShuttingDown)

	records := w.roster.records()
	if w.leftUndeclared.Load() || slices.ContainsFunc(records, func(t record) bool { return t.outcome == Overran }) {
		ctx, cancel := context.WithTimeout(context.Background(), w.timeLeft()+stackWait)
		defer cancel()
		within(ctx, func() { w.census.Now() })
	}
	w.logStaleHooks(records)
	result := w.result(records, queues.accounts())
	result.log(w.log.Later())
	w.cfg.OnResult(result)
	w.cfg.OnPhase(Stopped)

	ctx, cancel := context.WithTimeout(context.Background(), max(w.timeLeft(), logWait))
	defer cancel()
	queues.flushLogs(ctx)
	w.log.Flush(ctx)
	return result
}

// timeLeft returns the time until the window's end, but at most [maxExitWait].
func (w *Window) timeLeft() time.Duration {
	return min(time.Until(w.clock.read().cutOf(budget.Last)), maxExitWait)
}

// within calls f, and waits for it until ctx ends. It reports whether f has returned.
func within(ctx context.Context, f func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		guard.Detach()
		f()
	}()
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}
