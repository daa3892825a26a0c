package flush

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

var errWaitTooLong = errors.New("the destination cannot be tried again in the time left")

// stopping is the part of a queue's state that concerns its end.
type stopping[T any] struct {
	hurried  bool
	plan     window.Plan
	gaveUp   bool // on the sink, for good
	finished bool

	evicting  bool
	evicted   []entry[T]  // on their way to the store
	parkTimer *time.Timer // ends the eviction under way

	causes        []error // of abandoning
	strayReported int64   // the last message that ReportStray has covered
}

// halted reports whether workers must leave the messages alone.
func (q *Queue[T]) halted() bool { return q.gaveUp || q.evicting }

func (q *Queue[T]) outOfTime() bool { return q.hurried && !time.Now().Before(q.giveUpAt()) }

func (q *Queue[T]) giveUpAt() time.Time {
	if q.opts.Store != nil {
		return q.plan.ParkAt
	}
	return q.plan.DeliverBy
}

// driver is the side of a queue that the window sees.
type driver[T any] struct{ q *Queue[T] }

func (d driver[T]) Name() string                    { return d.q.name }
func (d driver[T]) Counts() window.Counts           { return window.Counts(d.q.Stats()) }
func (d driver[T]) Flush(ctx context.Context) error { return d.q.Flush(ctx) }

func (d driver[T]) Hurried() bool {
	d.q.mu.Lock()
	defer d.q.mu.Unlock()
	return d.q.hurried
}

func (d driver[T]) Hurry(plan window.Plan) {
	q := d.q
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.hurried {
		q.plan = q.plan.Within(plan)
	} else {
		q.hurried, q.plan = true, plan
		q.adoptLogger(plan.Log)
		for _, l := range q.lanes {
			q.resetBackoff(l)
		}
		go q.windDown()
	}
	if q.parkTimer != nil {
		q.parkTimer.Reset(max(time.Until(q.plan.ParkBy), time.Nanosecond))
	}
	q.wake()
}

func (d driver[T]) Close() error {
	q := d.q
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.wake()
	for !q.finished {
		q.wait(nil, never)
	}
	return q.abandonedError()
}

// windDown runs from the first plan until the queue has closed and is empty.
func (q *Queue[T]) windDown() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopClaiming()

	var cause error
	for cause == nil && (!q.closed || q.stats.Pending > 0) {
		switch {
		case q.outOfTime():
			cause = q.plan.Cause
		case q.stats.Pending > 0 && !q.notBefore.Before(q.giveUpAt()) && !q.inFlight():
			cause = errWaitTooLong
		default:
			q.wait(nil, q.giveUpAt())
		}
	}

	// The drain may still be going on. What it sends follows the rest.
	q.gaveUp = true
	var lastEviction time.Time
	for !q.closed || q.stats.Pending > 0 {
		switch next := q.evictionAfter(lastEviction); {
		case q.stats.Pending == 0 || q.evicting:
			q.wait(nil, never)
		case time.Now().Before(next):
			q.wait(nil, next)
		default:
			lastEviction = time.Now()
			q.evict(q.plan.ParkBy, cause)
		}
	}
	q.awaitClaims(&q.plan)
	q.stopKeeper()

	stats, why := q.stats, q.abandonCause()
	q.unlocked(func() {
		q.logEviction(stats.Parked, stats.Abandoned, why)
		if stats.Rejected+stats.Refused > 0 {
			q.log().Error(nil, "Messages were rejected or refused", "rejected", stats.Rejected, "refused", stats.Refused)
		}
	})
	q.finished = true
	q.wake()
}

// evictionAfter returns when the next eviction is due. Messages gather for up to
// a second while there is time and room, or each would get a blob of its own.
func (q *Queue[T]) evictionAfter(last time.Time) time.Time {
	halfFull := 2*q.stats.Pending >= int64(q.opts.Capacity) || q.bytes > 0 && 2*q.bytes >= q.opts.MaxBytes
	if q.opts.Store == nil || q.closed || halfFull {
		return last
	}
	return last.Add(min(time.Second, q.plan.ParkBy.Sub(last)/4))
}

// evict takes every pending message away from the workers, and parks or
// abandons it. cause is why it was not delivered.
func (q *Queue[T]) evict(parkBy time.Time, cause error) {
	q.evicting = true
	for _, l := range q.lanes {
		if l.cancel != nil {
			l.cancel(cause)
		}
	}
	for q.inFlight() { // for callGrace at most; what has arrived must not be parked
		q.wait(nil, never)
	}
	var entries []entry[T]
	for _, l := range q.lanes {
		entries = append(entries, l.entries...)
	}
	slices.SortFunc(entries, func(a, b entry[T]) int { return cmp.Compare(a.seq, b.seq) })
	entries = q.waiting.take(entries, q.waiting.n)
	q.waiting.trim()
	q.lanes = nil

	if q.opts.Store == nil {
		q.abandon(entries, cause, q.lastErr)
	} else {
		q.park(q.returnClaimed(entries), parkBy)
	}

	q.evicting = false
	q.wake()
	if q.waiting.n > 0 {
		q.addLane()
	}
}

func (q *Queue[T]) abandon(entries []entry[T], causes ...error) {
	const maxCauses = 4
	q.settle(entries, &q.stats.Abandoned)
	for _, cause := range causes {
		if cause != nil && len(entries) > 0 && len(q.causes) < maxCauses &&
			!slices.ContainsFunc(q.causes, func(known error) bool { return known.Error() == cause.Error() }) {
			q.causes = append(q.causes, cause)
		}
	}
}

// abandonCause joins the causes on one line.
func (q *Queue[T]) abandonCause() error {
	args := make([]any, len(q.causes))
	for i, cause := range q.causes {
		args[i] = cause
	}
	return fmt.Errorf(strings.TrimSuffix(strings.Repeat("%w; ", len(args)), "; "), args...)
}

func (q *Queue[T]) abandonedError() error {
	if q.stats.Abandoned == 0 {
		return nil
	}
	return fmt.Errorf("%w: %w", &AbandonedError{q.name, int(q.stats.Abandoned)}, q.abandonCause())
}

func (q *Queue[T]) logEviction(parked, abandoned int64, cause error, keysAndValues ...any) {
	if parked > 0 {
		q.log().Info("Messages parked", "count", parked)
	}
	if abandoned > 0 {
		// The count is in the message, where people search for it.
		q.log().WithValues(keysAndValues...).Error(cause, fmt.Sprintf("%d message(s) abandoned", abandoned), "count", abandoned)
	}
}

var errStray = errors.New("the last Start returned, and no shutdown had flushed this queue")

const strayHint = "pass the queue to mgr.Add, or call its OnShutdown from your state's; hooks run only at a signal"

func (d driver[T]) Rescue(plan window.Plan) {
	q := d.q
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.evicting {
		q.wait(nil, never)
	}
	if q.opts.Store == nil || q.hurried {
		return
	}
	q.adoptLogger(plan.Log)
	q.pauseClaiming()
	before := q.stats
	q.evict(plan.ParkBy, errStray)
	q.awaitClaims(&plan)
	after, why := q.stats, q.abandonCause()
	q.unlocked(func() {
		q.logEviction(after.Parked-before.Parked, after.Abandoned-before.Abandoned, why, "hint", strayHint)
	})
}

// ReportStray leaves the messages pending: they are lost only if the process
// now exits, as it usually does.
func (d driver[T]) ReportStray(log logr.Logger) window.Counts {
	q := d.q
	q.mu.Lock()
	pending, news := q.stats.Pending, q.stats.Accepted > q.strayReported
	q.strayReported = q.stats.Accepted
	q.mu.Unlock()
	if !news {
		return window.Counts{}
	}
	q.adoptLogger(log)
	q.logEviction(0, pending, errStray, "hint", strayHint)
	counts := d.Counts()
	counts.Abandoned, counts.Pending = counts.Abandoned+counts.Pending, 0
	return counts
}
