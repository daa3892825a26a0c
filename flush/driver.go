package flush

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/process"
)

// driver is the side of a queue that the window sees. It carries out the shutdown.
type driver[T any] struct{ q *Queue[T] }

func (d driver[T]) Counts() process.Counts          { return process.Counts(d.q.Stats()) }
func (d driver[T]) Flush(ctx context.Context) error { return d.q.Flush(ctx) }
func (d driver[T]) ShutdownBegun() bool             { return d.q.ledger.hurried() }
func (d driver[T]) SaveSoon()                       { d.q.ledger.saveSoon(true) }
func (d driver[T]) Finish()                         {}

// BeginShutdown begins the shutdown, or shortens one that has begun.
func (d driver[T]) BeginShutdown(plan budget.Plan) {
	d.SaveSoon()
	if parking := d.q.ledger.hurry(plan); parking != nil {
		go d.windDown(parking)
	}
}

// Save returns how many messages are only in memory.
func (d driver[T]) Save(ctx context.Context) int64 {
	if d.q.storage != nil && d.q.Sync(ctx) == nil {
		return 0
	}
	return d.q.Stats().Pending
}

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
	d.logEviction(stats.Parked, stats.Abandoned, q.ledger.whyAbandoned())
	if stats.Rejected+stats.Refused > 0 {
		q.logs.log().Error(nil, "Messages were rejected or refused", "rejected", stats.Rejected, "refused", stats.Refused)
	}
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
