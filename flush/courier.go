package flush

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lastcall-k8s/lastcall/flush/internal/blobs"
	"github.com/lastcall-k8s/lastcall/flush/internal/ledger"
	"github.com/lastcall-k8s/lastcall/internal/fault"
	"github.com/lastcall-k8s/lastcall/internal/guard"
)

var (
	errNoProgress = errors.New("the sink took no message and gave no error")
	errHung       = errors.New("the call was cut to leave time for another")
	errStopped    = errors.New("the queue has stopped delivering")
)

// courier makes the calls to the sink that the ledger asks for. It has a
// goroutine only while messages are pending.
type courier[T any] struct {
	ledger  *ledger.Ledger[message[T]]
	sink    Sink[T]
	keeper  *blobs.Keeper // It is nil without a store.
	timeout time.Duration
	logs    *queueLogs

	stopping  context.Context // It ends when the shutdown begins.
	timetable func(ledger.Status) timetable
}

func (c *courier[T]) run() {
	guard.Detach()
	watch(context.Background(), c.ledger, func(status ledger.Status, now time.Time) (bool, time.Time) {
		t := c.timetable(status)
		if !t.mayCall(now) {
			return status.Stage >= ledger.Stopping, never
		}
		call, due, more := c.ledger.Next(now)
		if call == nil {
			return !more, due
		}
		go c.carry(call, t)
		return false, now
	})
}

// carry makes one call, and reports its answer.
func (c *courier[T]) carry(call *ledger.Call[message[T]], t timetable) {
	deadline, cause := call.Began.Add(c.timeout), context.DeadlineExceeded
	if t.Begun() && t.deliverBy().Before(deadline) {
		deadline, cause = t.deliverBy(), errStopped
	}
	ctx, cancel := context.WithDeadlineCause(context.Background(), deadline, cause)
	defer cancel()
	ctx, cut := context.WithCancelCause(ctx)
	defer cut(nil)
	defer context.AfterFunc(c.stopping, func() { c.cutInTime(ctx, call, cut) })()

	batch := make([]Item[T], len(call.Messages))
	for i, m := range call.Messages {
		batch[i] = m.Payload.Item
	}
	a := c.offer(ctx, batch)
	done := a.Taken
	if a.Permanent {
		done++
	}
	if c.keeper != nil { // This comes first, because the report may let the shutdown end.
		c.keeper.Done(recordsOf(call.Messages[:done])...)
	}
	if outcome := c.ledger.Report(call, a, time.Now()); outcome != ledger.Unaffected {
		c.logs.failure(a, outcome, call.Messages[a.Taken].Payload.ID, c.ledger.Status())
	}
}

// cutInTime ends a call when it seems hung, or when the queue stops delivering.
func (c *courier[T]) cutInTime(ctx context.Context, call *ledger.Call[message[T]], cut context.CancelCauseFunc) {
	guard.Detach()
	watch(ctx, c.ledger, func(status ledger.Status, now time.Time) (bool, time.Time) {
		switch hungAt := c.timetable(status).hungAt(call.Began, call.Cuts); {
		case status.Stage >= ledger.Stopping:
			cut(errStopped)
		case now.Before(hungAt):
			return false, hungAt
		default:
			cut(errHung)
		}
		return true, never
	})
}

// offer calls the sink, and makes its answer consistent.
func (c *courier[T]) offer(ctx context.Context, batch []Item[T]) ledger.Answer {
	n, crashed, err := callGuarded(ctx, func() (int, error) { return c.sink.Deliver(ctx, batch) })
	v := verdictOf(err)
	switch {
	case crashed:
	case n < 0 && err != nil && !v.permanent:
		n = 0
	case n < 0 || n > len(batch):
		crashed, err = true, fmt.Errorf("the sink claimed %d of %d message(s)", n, len(batch))
	case n == 0 && err == nil:
		err = errNoProgress
	}
	if crashed {
		return ledger.Answer{Err: err, Doubt: fault.Failure, End: ledger.Crashed}
	}
	a := ledger.Answer{Taken: n, Err: err, Doubt: fault.Of(err), Wait: v.wait, BadDestination: v.badDestination}
	a.Permanent = v.permanent && a.Doubt == fault.Certain && n < len(batch)
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errStopped):
		a.End = ledger.Cancelled
	case errors.Is(cause, errHung):
		a.End = ledger.Cut
	case cause != nil:
		a.End = ledger.TimedOut
	}
	return a
}
