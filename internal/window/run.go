package window

import (
	"context"
	"errors"
	"time"
)

// After a cut, participants get a moment to notice it before Run returns.
const (
	settleAfterCeiling = 10 * time.Millisecond
	settleAfterAbort   = 50 * time.Millisecond
	stackWait          = 40 * time.Millisecond
)

// Run calls start, which launches the tasks and must not block, and then runs
// the shutdown when signal ends or something fails. It is called once.
func (w *Window) Run(signal context.Context, start func()) Result {
	w.signal.Store(&signal)
	w.enter()
	w.phase(Running)
	start()
	defer context.AfterFunc(signal, func() { w.stop(nil, func() {}) })()

	<-w.Stopping()
	w.hurryQueues()
	w.phase(Draining)
	w.logOpening()
	settled := w.settledAfterCut()
	wait := func(e event) {
		select {
		case <-e.ch:
		case <-settled:
		}
	}

	wait(w.quiet)
	w.phase(Flushing)
	queues := w.closeQueues()

	w.stopCaches()
	wait(w.idle)

	w.leave()
	result := w.end(queues)
	w.phase(Stopped)
	return result
}

// stopCaches ends Support. Caches whose turn comes in the window's last moments
// are late because of the others, and lose nothing by it, so they are not blamed.
func (w *Window) stopCaches() {
	if plan, _ := w.currentPlan(); time.Now().Before(plan.ParkAt) {
		w.cachesDue.fire()
	}
	w.endSupport(ErrShuttingDown)
}

func (w *Window) logOpening() {
	cause := "signal"
	if err := context.Cause(w.work); !errors.Is(err, ErrShuttingDown) {
		cause = err.Error()
	}
	w.log.Info("Shutting down", "cause", cause, "ceiling", w.Limits().Ceiling.String())
}

func (w *Window) phase(p Phase) {
	if w.onPhase != nil {
		w.onPhase(p)
	}
}

// settledAfterCut returns a channel that is closed a moment after the ceiling
// or an abort.
func (w *Window) settledAfterCut() <-chan struct{} {
	settled := newEvent()
	context.AfterFunc(w.live, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		settle := settleAfterCeiling
		if !w.abortAt.IsZero() {
			settle = settleAfterAbort
		}
		if !w.ended {
			w.timers = append(w.timers, time.AfterFunc(settle, settled.fire))
		}
	})
	return settled.ch
}

// end releases the window's timers and contexts, and reports.
func (w *Window) end(queues []QueueResult) Result {
	if w.anyOverran() {
		timeout := time.NewTimer(stackWait)
		defer timeout.Stop()
		select {
		case <-w.stacksTaken.ch:
		case <-timeout.C:
		}
	}

	w.mu.Lock()
	w.ended = true
	w.stopTimers()
	w.endLive(ErrShuttingDown)
	if w.endHooks != nil {
		w.endHooks(ErrShuttingDown)
	}
	result := w.result(queues)
	w.mu.Unlock()

	result.log(w.log)
	return result
}
