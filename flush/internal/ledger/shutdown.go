package ledger

import (
	"context"
	"fmt"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/fault"
)

// Stage is how far a queue has come toward its end. It never goes back.
type Stage int

const (
	// Running is the stage of a new queue.
	Running Stage = iota
	// Signalled means that the process may be killed soon.
	Signalled
	// Draining means that the queue has a plan, and that the program may still send.
	Draining
	// Finishing means that the program has sent its last message.
	Finishing
	// Stopping means that no call starts any more, and that those running are cancelled.
	Stopping
	// Stopped means that no call is running, so a message is parked once it is saved.
	Stopped
)

// Shutdown is the state of a queue's end.
type Shutdown struct {
	Stage      Stage
	Plan       budget.Plan
	Began      time.Time
	FinishedAt time.Time // It is when Finish or Close was last called.
	Closed     bool
	LossCause  error // It is why the queue last abandoned a message.
}

// Begun reports whether the queue has a plan.
func (s Shutdown) Begun() bool { return !s.Began.IsZero() }

func (l *Ledger[P]) advance(to Stage) {
	l.shutdown.Stage = max(l.shutdown.Stage, to)
	l.notify()
}

// Signal notes that the process may be killed soon.
func (l *Ledger[P]) Signal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.advance(Signalled)
}

// BeginShutdown takes a plan, and reports whether it is the first. A later one
// counts only where it is shorter.
func (l *Ledger[P]) BeginShutdown(plan budget.Plan, now time.Time) (first bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.advance(Draining)
	s, d := &l.shutdown, &l.delivery
	if s.Begun() {
		s.Plan = s.Plan.Within(plan)
		return false
	}
	s.Plan, s.Began = plan, now
	// The queue's own pauses end here. One that the destination asked for does not.
	d.stall.pauses, d.stall.pausedUntil = 0, now
	d.retries.hasten(false, now)
	return true
}

// Close refuses further messages, and is otherwise [Ledger.Finish] without its wait.
func (l *Ledger[P]) Close(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.shutdown.Closed = true
	l.beginFinishing(now)
}

// Finish gives the messages that are set aside their last try, and waits until
// every message so far has left.
func (l *Ledger[P]) Finish(now time.Time) {
	l.mu.Lock()
	l.beginFinishing(now)
	l.mu.Unlock()
	_ = l.await(context.Background(), &l.pending) // Nothing fails this wait.
}

func (l *Ledger[P]) beginFinishing(now time.Time) {
	if l.shutdown.Stage < Finishing {
		l.delivery.retries.hasten(true, now)
		if l.unflushed.len == 0 { // The destination has not been silent; it was asked for nothing.
			l.delivery.silentSince = now
		}
	}
	l.shutdown.FinishedAt = now
	l.advance(Finishing)
}

// finish deals with a message that has failed its last try.
func (l *Ledger[P]) finish(m *Message[P]) Outcome {
	switch {
	case !l.hasStore():
		return l.drop(m, m.trouble.err)
	case l.unsaved.has(m):
		m.state = finished
	default:
		l.settle(m, &l.counts.Parked)
	}
	return Kept
}

// drop settles a message that is neither delivered nor saved.
func (l *Ledger[P]) drop(m *Message[P], cause error) Outcome {
	if passed := !l.delivery.line.has(m); passed && !l.hasStore() && m.trouble.doubt == fault.Refusal {
		l.settle(m, &l.counts.Rejected)
		return Rejected
	}
	l.shutdown.LossCause = cause
	l.settle(m, &l.counts.Abandoned)
	return Kept
}

// StopCalling makes Next hand out no more calls.
func (l *Ledger[P]) StopCalling() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.advance(Stopping)
}

// Park follows StopCalling, when every call has been reported. It parks what is saved.
func (l *Ledger[P]) Park() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.advance(Stopped)
	l.delivery.retries.heap, l.delivery.stall.failed, l.givenUp = nil, nil, nil
	for m := range l.pending.oldestFirst() {
		if l.hasStore() && !l.unsaved.has(m) {
			l.settle(m, &l.counts.Parked)
		}
	}
}

// Abandon follows Park, and settles every message that is still pending.
func (l *Ledger[P]) Abandon(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.delivery.stall.err; err != nil {
		cause = fmt.Errorf("%w; %w", cause, err)
	}
	for m := range l.pending.oldestFirst() {
		l.drop(m, cause)
	}
}
