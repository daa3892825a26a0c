package window

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
)

// state is how far a window has come. It only moves down this list.
type state int

const (
	notOpened       state = iota
	openedByFailure       // There is no drain delay, and hooks run only if the signal follows.
	openedBySignal        // A failure that counts as the signal leads here too.
	tooLateForHooks       // The queues that a hook may need are about to close.
)

// lastMessageTime is how long the exit waits for queues after an abort, and for a
// forgotten queue that delivers nothing.
const lastMessageTime = 2 * time.Second

// Fail opens the window because of err, which Run returns. It holds the whole
// policy for failures.
func (w *Window) Fail(err error) {
	switch {
	case !isClosed(w.cfg.Started):
		w.Abort(err)
	case w.cfg.RunHooksOnFailure:
		w.FailAsSignal(err)
	default:
		w.fail(err, openedByFailure) // Requests in flight finish, and queues deliver.
	}
}

// FailAsSignal does what the signal does, and Run returns err.
func (w *Window) FailAsSignal(err error) { w.fail(err, openedBySignal) }

// Abort cuts everything at once. Only flush.OnFailure and the queues get a little
// time, for the message about the failure. Run returns err.
func (w *Window) Abort(err error) {
	w.noticeSignal()
	w.mu.Lock()
	w.openAfterFailure(err, openedByFailure)
	w.cut(Interrupted, err, momentAfterAbort, runnables, servers, backends, hooks, lastHooks, caches, lease)
	w.mu.Unlock()
	w.EndBy(time.Now().Add(lastMessageTime))
}

// EndBy shortens the time that an abort leaves.
func (w *Window) EndBy(end time.Time) {
	limit := max(end.Sub(w.clock.read().openedAt), time.Nanosecond) // A budget takes 0 for "no limit".
	w.Revise(func(b *budget.Budget) {
		if b.Abort == 0 || limit < b.Abort {
			b.Abort = limit
		}
	})
}

// RunsHooksOnFailure returns [Config.RunHooksOnFailure].
func (w *Window) RunsHooksOnFailure() bool { return w.cfg.RunHooksOnFailure }

func (w *Window) fail(err error, next state) {
	w.noticeSignal()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.openAfterFailure(err, next)
}

// openAfterFailure records a failure, and opens. The caller holds the lock.
func (w *Window) openAfterFailure(err error, next state) {
	if !slices.ContainsFunc(w.failures, isError(err)) {
		w.failures = append(w.failures, err)
	}
	w.open(next, err)
}

// noticeSignal runs before anything else is decided, so that an event which the
// signal caused is never taken for a failure that came before it.
func (w *Window) noticeSignal() {
	if w.Signalled() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.open(openedBySignal, ErrShuttingDown)
	}
}

// open moves to one of the two opened states. The caller holds the lock.
func (w *Window) open(next state, cause error) {
	previous := w.state
	w.state = max(previous, next)
	switch {
	case previous == notOpened:
		w.cause = cause
		w.clock.start()
		if next == openedByFailure {
			w.delayElapsed.fire()
		}
		w.opened.fire()
	case previous == openedByFailure && next == openedBySignal:
		w.launchHooks() // Run may be past the point where it starts them.
	}
}

// stopWaitingForSignal makes sure that no hook starts from now on.
func (w *Window) stopWaitingForSignal() {
	w.noticeSignal()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state = tooLateForHooks
}

// awaitOpening returns why the window opened.
func (w *Window) awaitOpening(signal context.Context) error {
	select {
	case <-signal.Done():
		w.noticeSignal()
	case <-w.opened.ch:
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cause
}

// isSignal tells the cause of an opening from a failure, which may wrap it.
func isSignal(cause error) bool {
	return errors.Is(ErrShuttingDown, cause) && errors.Is(cause, ErrShuttingDown)
}

func (w *Window) logOpening(cause error) {
	text := "signal"
	if !isSignal(cause) {
		text = cause.Error()
	}
	w.log.Later().Info("Shutting down", "cause", text, "ceiling", w.Limits().Ceiling.String())
}
