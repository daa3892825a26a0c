package flush

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// driver is the side of a queue that the window sees. It carries out the shutdown.
type driver[T any] struct{ q *Queue[T] }

func (d driver[T]) Name() string                    { return d.q.ledger.name }
func (d driver[T]) Counts() window.Counts           { return window.Counts(d.q.Stats()) }
func (d driver[T]) Flush(ctx context.Context) error { return d.q.Flush(ctx) }
func (d driver[T]) UseLogger(log logr.Logger)       { d.q.logs.adopt(log) }
func (d driver[T]) Hurried() bool                   { return d.q.ledger.hurried() }

// Hurry begins the shutdown, or shortens one that has begun.
func (d driver[T]) Hurry(plan window.Plan) {
	d.SaveSoon(plan)
	if parking := d.q.ledger.hurry(plan); parking != nil {
		d.q.logs.adopt(plan.Log)
		go d.windDown(parking)
	}
}

// SaveSoon tells the queue of the signal, even if no hook has handed it over yet.
func (d driver[T]) SaveSoon(plan window.Plan) { d.q.ledger.saveSoon(plan.SaveAtOnce) }

// Close refuses further messages, and waits for the shutdown that Hurry has begun.
func (d driver[T]) Close() error {
	d.q.ledger.stopAccepting()
	<-d.q.finished
	return d.q.ledger.loss()
}

// windDown runs from the first plan until the queue is closed and empty. ctx ends
// with the time for parking.
func (d driver[T]) windDown(ctx context.Context) {
	q := d.q
	defer close(q.finished)
	q.leaving.Lock()
	defer q.leaving.Unlock()

	// Delivery goes on while there is hope. Meanwhile the saver makes the backlog safe.
	if q.storage != nil {
		q.storage.stopPicker()
	}
	cause := q.ledger.awaitEndOfDelivery()
	d.stopDelivering(cause)

	// The drain may still be going on. What it sends follows the rest.
	for previous := never; q.ledger.awaitLeftovers(previous); {
		previous = time.Now()
		d.evict(ctx, cause)
	}
	if q.storage != nil {
		q.storage.awaitHandOver(ctx)
		q.storage.close()
	}

	stats := q.Stats()
	window.LogUntil(ctx, func() {
		d.logEviction(stats.Parked, stats.Abandoned, q.ledger.whyAbandoned())
		if stats.Rejected+stats.Refused > 0 {
			q.logs.log().Error(nil, "Messages were rejected or refused", "rejected", stats.Rejected, "refused", stats.Refused)
		}
	})
	q.ledger.finish()
}

func (d driver[T]) stopDelivering(cause error) {
	d.q.ledger.stopDelivering(cause)
	if d.q.storage != nil {
		d.q.storage.shelf.resign()
	}
}

// evict parks or abandons every pending message. cause is why it was not delivered.
func (d driver[T]) evict(ctx context.Context, cause error) {
	l := d.q.ledger
	last := l.accounts().Accepted
	if d.q.storage != nil {
		// The messages have no other chance, so the tries cover most of a second.
		tries := backoff.WithMaxRetries(newBackoff(20*time.Millisecond, time.Second), 5)
		_ = backoff.Retry(func() error { // the ledger knows what failed, and why
			err := l.awaitSaved(ctx, last)
			if errors.Is(err, errLimit) {
				return backoff.Permanent(err)
			}
			return err
		}, backoff.WithContext(tries, ctx))
	}
	l.evict(ctx, last, cause)
}

func (d driver[T]) logEviction(parked, abandoned int64, cause error, keysAndValues ...any) {
	log := d.q.logs.log()
	if parked > 0 {
		log.Info("Messages parked", "count", parked)
	}
	if abandoned > 0 {
		// The count is in the message, where people search for it.
		log.WithValues(keysAndValues...).Error(cause, fmt.Sprintf("%d message(s) abandoned", abandoned), "count", abandoned)
	}
}

var errStray = errors.New("the last Start returned, and no shutdown had flushed this queue")

const (
	strayHint = "pass the queue to mgr.Add, or call its OnShutdown from your state's; hooks run only at a signal"

	// rescuePause keeps a process that is about to exit from claiming back what
	// it has just parked.
	rescuePause = 5 * time.Second
)

// Rescue parks the messages of a queue that no shutdown has covered. The queue
// then goes on working, in case the process lives on.
func (d driver[T]) Rescue(plan window.Plan) {
	q := d.q
	if q.storage == nil || d.Hurried() {
		return
	}
	q.leaving.Lock()
	defer q.leaving.Unlock()
	if d.Hurried() {
		return
	}
	q.logs.adopt(plan.Log)
	ctx, cancel := context.WithDeadline(context.Background(), plan.ParkBy)
	defer cancel()
	before := q.Stats()

	q.storage.stopPicker()
	d.stopDelivering(errStray)
	d.evict(ctx, errStray)
	q.storage.awaitHandOver(ctx)

	q.storage.shelf.reopen()
	q.ledger.resumeDelivering()
	q.storage.startPicker(rescuePause)

	after := q.Stats()
	window.LogUntil(ctx, func() {
		d.logEviction(after.Parked-before.Parked, after.Abandoned-before.Abandoned, q.ledger.whyAbandoned(), "hint", strayHint)
	})
}

// ReportStray leaves the messages pending: they are lost only if the process
// now exits, as it usually does.
func (d driver[T]) ReportStray(ctx context.Context, log logr.Logger) window.Counts {
	counts := d.Counts()
	if d.q.strayReported.Swap(counts.Accepted) == counts.Accepted {
		return window.Counts{}
	}
	d.q.logs.adopt(log)
	pending := counts.Pending
	window.LogUntil(ctx, func() { d.logEviction(0, pending, errStray, "hint", strayHint) })
	counts.Abandoned, counts.Pending = counts.Abandoned+pending, 0
	return counts
}
