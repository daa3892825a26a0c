package flush

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
)

const (
	// leaveAfter is how long a shutdown waits for a failing destination when
	// every message is safe in the store.
	leaveAfter = 10 * time.Second

	// parkInterval lets what a drain still sends gather, or each message would
	// get a blob of its own.
	parkInterval = 900 * time.Millisecond

	// stalledSave is how long a round may have got nowhere before parking
	// starts afresh.
	stalledSave = 2 * time.Second

	// writesToLeave is how many writes in a row it can take to park and hand over,
	// with one of them refused.
	writesToLeave = 8

	// callMargin is how many times as long as the last call the next one may take.
	// A destination slows down when the next process begins to call it too.
	callMargin = 4
)

var (
	errWaitTooLong = errors.New("the destination cannot be tried again in the time left")
	errNeedsRepair = errors.New("the destination refuses every message until someone mends it")
	errLongOutage  = errors.New("the destination is down, and the store has every message")
)

// shutdown is the part of the ledger that concerns the queue's end.
type shutdown struct {
	began     time.Time
	plan      budget.Plan
	parkTimer *time.Timer // ends the time for parking
	causes    []error     // of abandoning
}

func (s *shutdown) begun() bool { return !s.began.IsZero() }

// hurry takes a plan. For the first one it returns a context that ends with the
// time for parking, however later plans shorten that. Otherwise it returns nil.
func (l *ledger[T]) hurry(plan budget.Plan) (parking context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.shutdown
	if s.begun() {
		s.plan = s.plan.Within(plan)
	} else {
		var cancel context.CancelCauseFunc
		parking, cancel = context.WithCancelCause(context.Background())
		s.began, s.plan = time.Now(), plan
		s.parkTimer = time.AfterFunc(forever, func() { cancel(context.DeadlineExceeded) })
	}
	if s.parkTimer.Stop() {
		s.parkTimer.Reset(max(time.Until(s.plan.ParkBy), time.Nanosecond))
	}
	l.changed.fire()
	return parking
}

// finish stops the timer that hurry has set.
func (l *ledger[T]) finish() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.shutdown.parkTimer.Stop()
}

func (l *ledger[T]) hurried() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.shutdown.begun()
}

func (l *ledger[T]) stopAccepting() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state &^= accepting
	l.changed.fire()
}

// deliverByLocked returns when a shutdown stops calling the sink. A slow store
// gets up to four times the plan's share, or it would keep delivered messages.
func (l *ledger[T]) deliverByLocked() time.Time {
	plan := &l.shutdown.plan
	if l.opts.Store == nil {
		return plan.DeliverBy
	}
	share := plan.ParkBy.Sub(plan.ParkAt)
	return earliest(plan.ParkAt, plan.ParkBy.Add(-min(writesToLeave*l.saving.writeTime, 4*share)))
}

func (l *ledger[T]) outOfTimeLocked(now time.Time) bool {
	return l.shutdown.begun() && !now.Before(l.deliverByLocked())
}

// tooLateForCallLocked reports whether a shutdown had better park the rest than
// start a call that it may have to cut off: the destination often acts on such a
// call all the same, and the next queue repeats it. This gives up at most a
// quarter of the time for delivery, and none unless every message is saved.
func (l *ledger[T]) tooLateForCallLocked(now time.Time) bool {
	if !l.shutdown.begun() {
		return false
	}
	deliverBy := l.deliverByLocked()
	needed := min(callMargin*l.delivery.callTime, deliverBy.Sub(l.shutdown.began)/4)
	return deliverBy.Sub(now) < needed && l.allSavedLocked()
}

// awaitEndOfDelivery returns when the queue is closed and empty, or else with the
// reason why there is no use in calling the sink any more.
func (l *ledger[T]) awaitEndOfDelivery() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	d := &l.delivery
	for {
		now, deliverBy, closed := time.Now(), l.deliverByLocked(), l.closedLocked()
		leaveAt := never
		if closed && d.lastErr != nil && l.allSavedLocked() {
			leaveAt = latest(l.shutdown.began, d.progressAt).Add(leaveAfter)
		}
		switch {
		case closed && l.stats.Pending == 0:
			return nil
		case !now.Before(deliverBy):
			return l.shutdown.plan.Cause
		case l.stats.Pending == 0:
		case (!d.notBefore.Before(deliverBy) || closed && l.tooLateForCallLocked(now)) && !l.inFlightLocked():
			return errWaitTooLong
		case closed && !slices.ContainsFunc(d.seats, func(s *seat) bool { return !s.hopeless }):
			return errNeedsRepair
		case !leaveAt.IsZero() && !now.Before(leaveAt):
			return errLongOutage
		}
		var arrival <-chan struct{}
		if l.stats.Pending == 0 {
			arrival = l.arrived.next()
		}
		l.changed.wait(&l.mu, arrival, earliest(deliverBy, leaveAt))
	}
}

func (l *ledger[T]) allSavedLocked() bool {
	return l.opts.Store != nil && l.firstUnsafeLocked() == nil && len(l.saving.unsavable) == 0
}

// stopDelivering cancels the calls in flight, waits for what they have achieved,
// and ends the workers. What is saved by then is parked.
func (l *ledger[T]) stopDelivering(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state &^= delivering
	for _, s := range l.delivery.seats {
		if s.cancel != nil {
			s.cancel(cause)
		}
	}
	for l.inFlightLocked() { // for callGrace at most
		l.changed.wait(&l.mu, nil, never)
	}
	l.delivery.seats = nil
	if s := &l.saving; s.cancel != nil && time.Since(s.progressAt) >= stalledSave {
		s.cancel(context.DeadlineExceeded)
	}
	l.saving.asked.fire()
	l.parkSavedLocked()
}

// resumeDelivering undoes stopDelivering for a queue that lives on.
func (l *ledger[T]) resumeDelivering() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state |= delivering
	l.delivery.handedOut, l.delivery.waiting = 0, int(l.stats.Pending)
	if l.stats.Pending > 0 {
		l.addWorkerLocked()
	}
}

func (l *ledger[T]) parkSavedLocked() {
	var parked []*entry[T]
	for e := range l.pending.after(l.settled) {
		if e.record != nil && e.record.saving == saved {
			parked = append(parked, e)
		}
	}
	l.settleLocked(parked, &l.stats.Parked, leftBehind)
}

// awaitLeftovers waits until it is time to evict again, after an eviction at
// previous. It reports false once the queue is closed and empty.
func (l *ledger[T]) awaitLeftovers(previous time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		closed, due := l.closedLocked(), never
		if l.stats.Pending > 0 {
			due = previous.Add(min(parkInterval, l.shutdown.plan.ParkBy.Sub(previous)/4))
			halfFull := 2*l.stats.Pending >= int64(l.opts.Capacity) || l.bytes > 0 && 2*l.bytes >= l.opts.MaxBytes
			if l.opts.Store == nil || closed || halfFull || !time.Now().Before(due) {
				return true
			}
		} else if closed {
			return false
		}
		l.changed.wait(&l.mu, l.arrived.next(), due)
	}
}

// evict parks every message that is saved, and abandons the others up to last.
// If there are such others, a round that is under way gets until ctx ends.
// Without a store, cause is why they were not delivered.
func (l *ledger[T]) evict(ctx context.Context, last int64, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.saving
	if e := l.firstUnsafeLocked(); e != nil && e.seq <= last {
		for rounds := s.rounds; s.cancel != nil && s.rounds == rounds; {
			expired := ctx.Done()
			if ctx.Err() != nil {
				s.cancel(context.Cause(ctx)) // the round then ends within callGrace
				expired = nil
			}
			l.changed.wait(&l.mu, expired, never)
		}
	}
	l.parkSavedLocked()

	var lost []*entry[T]
	for e := range l.pending.after(l.settled) {
		if e.seq > last {
			break
		}
		lost = append(lost, e)
		l.noteCauseLocked(l.whyLostLocked(ctx, e, cause))
	}
	if len(lost) > 0 {
		l.noteCauseLocked(l.delivery.lastErr)
	}
	l.settleLocked(lost, &l.stats.Abandoned, leftBehind)
}

// whyLostLocked returns the cause of abandoning e: the sink's side without a store,
// and otherwise what kept it from being saved.
func (l *ledger[T]) whyLostLocked(ctx context.Context, e *entry[T], undelivered error) error {
	if l.opts.Store == nil {
		return undelivered
	}
	for _, err := range []error{l.saving.unsavable[e.seq], l.saving.err, context.Cause(ctx)} {
		if err != nil {
			return fmt.Errorf("parking failed: %w", err)
		}
	}
	return errors.New("parking failed")
}

// noteCauseLocked keeps the first few different causes of abandoning.
func (l *ledger[T]) noteCauseLocked(cause error) {
	const maxCauses = 4
	s := &l.shutdown
	if cause != nil && len(s.causes) < maxCauses &&
		!slices.ContainsFunc(s.causes, func(known error) bool { return known.Error() == cause.Error() }) {
		s.causes = append(s.causes, cause)
	}
}

// whyAbandoned joins the causes of abandoning on one line.
func (l *ledger[T]) whyAbandoned() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.whyAbandonedLocked()
}

func (l *ledger[T]) whyAbandonedLocked() error {
	args := make([]any, len(l.shutdown.causes))
	for i, cause := range l.shutdown.causes {
		args[i] = cause
	}
	return fmt.Errorf(strings.TrimSuffix(strings.Repeat("%w; ", len(args)), "; "), args...)
}

// loss returns an error if the queue has ever abandoned a message.
func (l *ledger[T]) loss() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lossLocked()
}

func (l *ledger[T]) lossLocked() error {
	if l.stats.Abandoned == 0 {
		return nil
	}
	return fmt.Errorf("%w: %w", &AbandonedError{l.name, int(l.stats.Abandoned)}, l.whyAbandonedLocked())
}
