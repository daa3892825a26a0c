package flush

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/lastcall-k8s/lastcall/flush/internal/ledger"
	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// maxParking is how long a finishing queue tries a store that refuses, if its plan allows.
const maxParking = 10 * time.Second

// driver is the side of a queue that the process sees. It carries out the shutdown.
type driver[T any] struct{ q *Queue[T] }

func (d driver[T]) Counts() process.Counts          { return process.Counts(d.q.Stats()) }
func (d driver[T]) Flush(ctx context.Context) error { return d.q.Flush(ctx) }
func (d driver[T]) ShutdownBegun() bool             { return d.status().Begun() }
func (d driver[T]) SaveSoon()                       { d.q.ledger.Signal() }
func (d driver[T]) Finish()                         { d.q.ledger.Finish(time.Now()) }
func (d driver[T]) status() ledger.Status           { return d.q.ledger.Status() }

func (d driver[T]) Save(ctx context.Context) (unsaved int64) {
	if d.q.storage == nil {
		return d.status().Pending
	}
	const tries = 5
	for range tries {
		if d.q.ledger.Sync(ctx) == nil || sleep.For(ctx, saveRetryAfterSignal) != nil {
			break
		}
	}
	return int64(d.status().Unsaved)
}

func (d driver[T]) BeginShutdown(plan budget.Plan) { d.begin(plan, false) }

// begin starts the shutdown, or shortens it. With catchUp, the queue first takes
// what was in the store when it was made.
func (d driver[T]) begin(plan budget.Plan, catchUp bool) {
	if !d.q.ledger.BeginShutdown(plan, time.Now()) {
		return
	}
	d.q.shutdownBegins()
	if s := d.q.storage; s != nil && !catchUp {
		s.stopPickingUp()
	}
	go d.windDown()
}

func (d driver[T]) Close() error {
	d.q.ledger.Close(time.Now())
	<-d.q.finished
	return d.q.loss()
}

// windDown runs from the first plan until the queue is closed and empty.
func (d driver[T]) windDown() {
	guard.Detach()
	q := d.q
	defer close(q.finished)

	// Delivery goes on while there is hope. Meanwhile the saver makes the backlog safe.
	cause := d.awaitEndOfDelivery()
	q.ledger.StopCalling()
	watch(context.Background(), q.ledger, func(status ledger.Status, _ time.Time) (bool, time.Time) {
		return status.Calls == 0, never // The courier cancels them.
	})
	q.ledger.Park()

	// The drain may still be going on. What it sends follows the rest.
	if q.storage == nil {
		watch(context.Background(), q.ledger, func(status ledger.Status, _ time.Time) (bool, time.Time) {
			q.ledger.Abandon(cause)
			return status.Closed, never
		})
	} else {
		d.park()
		d.handOver()
	}
	q.logs.summary(d.status())
}

// awaitEndOfDelivery returns why there is no use in calling the sink any more.
func (d driver[T]) awaitEndOfDelivery() (cause error) {
	over := func(status ledger.Status, now time.Time) (_ bool, again time.Time) {
		again, cause = d.q.timetable(status).reasonToStop(now)
		return cause != nil, again
	}
	if s := d.q.storage; s != nil {
		watch(s.caughtUp, d.q.ledger, over)
		s.stopPickingUp()
	}
	if cause == nil {
		watch(context.Background(), d.q.ledger, func(status ledger.Status, now time.Time) (bool, time.Time) {
			stop, again := over(status, now)
			return stop || status.Closed && status.Pending == 0, again
		})
	}
	return cmp.Or(cause, errStopped)
}

// park returns when the queue is closed, and each message is parked or abandoned.
// The ledger parks them as the saver gets them into the store.
func (d driver[T]) park() {
	s, stopped := d.q.storage, time.Now()
	s.saver.restartIfStalled()
	watch(context.Background(), d.q.ledger, func(status ledger.Status, now time.Time) (_ bool, again time.Time) {
		giveUpAt := status.Plan.ParkBy
		if !status.FinishedAt.IsZero() {
			giveUpAt = earliest(giveUpAt, budget.Latest(stopped, status.FinishedAt).Add(maxParking))
		}
		// While a long drain goes on, the queue holds its blobs, so that it can merge them.
		if status.FinishedAt.IsZero() && now.Before(status.Plan.ParkAt) {
			again = status.Plan.ParkAt
		} else {
			s.keeper.Leave()
		}
		switch {
		case status.Pending == 0:
		case now.Before(giveUpAt):
			again = earliest(again, giveUpAt)
		default:
			d.q.ledger.Abandon(fmt.Errorf("parking failed: %w", cmp.Or(s.saver.lastSave().err, context.DeadlineExceeded)))
		}
		return status.Closed && status.Pending == 0, again
	})
	s.stopSaving()
}

// handOver waits, within the plan, until the store is ready for the next queue.
func (d driver[T]) handOver() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		defer cancel()
		watch(ctx, d.q.ledger, func(status ledger.Status, now time.Time) (bool, time.Time) {
			return !now.Before(status.Plan.ParkBy), status.Plan.ParkBy
		})
	}()
	if !d.q.storage.keeper.HandOver(ctx) {
		d.q.logs.log().Info("The store was not tidied in time; its messages may arrive late or twice")
	}
	d.q.storage.close()
}
