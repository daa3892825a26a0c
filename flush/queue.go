package flush

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// QueueOptions configures a [Queue]. The zero value is ready.
type QueueOptions struct {
	// Capacity bounds the pending messages. The default is 10,000. If a built-in
	// sink has failed for every one of them, a few more are let in over time, to
	// find out whether the messages or the destination are at fault.
	Capacity int
	// MaxBytes, if set, bounds their size too. A string or []byte counts by its
	// length, anything else by that of its JSON, which Send must then compute.
	MaxBytes int
	// Workers is how many calls to the sink may run at once. The default is 1,
	// and only then is order kept.
	Workers int
	// AttemptTimeout limits each call to the sink. The default is 30 s.
	AttemptTimeout time.Duration
	// Store keeps undelivered messages across a shutdown or a kill, for the next
	// queue of the same name. The message type must then survive a round trip
	// through JSON. A value may be encoded while the sink reads it, so neither may
	// change it. With nil, what cannot be delivered in time is abandoned.
	Store Store
	// SyncAfter saves a message in the background once it has been pending this
	// long, so that a kill cannot lose it. It needs a Store. If it is unset,
	// messages are saved only by [Queue.Sync] and during a shutdown.
	SyncAfter time.Duration
	// Logger defaults to that of the manager or serve.Run. Without one it is
	// controller-runtime's if that is set, and otherwise slog's default.
	Logger logr.Logger
}

// Stats are a queue's accounts. At every moment
//
//	Accepted = Delivered + Rejected + Parked + Abandoned + Pending
//
// Accepted includes messages picked up from the store. Refused counts the calls
// of Send that returned an error.
type Stats struct {
	Accepted, Delivered, Rejected, Parked, Abandoned, Pending, Refused int64
}

// Queue delivers messages to one [Sink] in the background, at least once, and
// accounts for every one. Give it to mgr.Add, or call its OnShutdown from that
// of your state. It is safe for concurrent use.
type Queue[T any] struct {
	member
	ledger  *ledger[T]
	storage *storage[T] // nil without a store
	logs    *queueLogs

	finished chan struct{} // closed when the shutdown has ended
}

// The way of one message:
//
//	Send ─> ledger ─> worker ─> Sink
//	         │  ^
//	   saver │  │ picker
//	         v  │
//	         Store <── keeper
//
// Send adds it to the ledger (ledger.go), where it stays until it is settled as
// delivered, rejected, parked or abandoned. A worker offers it to the sink
// (worker.go). If Sync asks, or it waits too long, the saver also writes it to a
// blob in the store (saver.go). The keeper deletes that blob once its messages are
// delivered (keeper.go). If the queue stops or is killed first, the picker of
// another queue claims the blob (picker.go). The shutdown is in driver.go.

// NewQueue returns a queue that delivers from its first Send. The name
// identifies it in logs, metrics and the store.
func NewQueue[T any](name string, sink Sink[T], opts QueueOptions) (*Queue[T], error) {
	if err := validate(name, sink, opts); err != nil {
		return nil, fmt.Errorf("queue %q: %w", name, err)
	}
	opts.Capacity = cmp.Or(opts.Capacity, 10_000)
	opts.Workers = cmp.Or(opts.Workers, 1)
	opts.AttemptTimeout = cmp.Or(opts.AttemptTimeout, 30*time.Second)

	q := &Queue[T]{logs: newQueueLogs(), finished: make(chan struct{})}
	// The workers refer to q, which keeps a queue with pending messages known to the process.
	q.ledger = newLedger[T](name, opts, func(s *seat) {
		go func() {
			guard.Detach()
			(&worker[T]{ledger: q.ledger, sink: sink, logs: q.logs}).run(s)
		}()
	})
	q.logs.queue = process.NewQueue(name, driver[T]{q}, opts.Logger)
	if opts.Store != nil {
		q.storage = startStorage(q.ledger, q.logs)
	}
	q.member = window.NewMember(&window.Part{Name: name, Log: opts.Logger, Queue: q.logs.queue})
	if process.Stopping() { // the signal has told only the queues that existed then
		q.ledger.saveSoon(true)
	}
	return q, nil
}

func validate[T any](name string, sink Sink[T], opts QueueOptions) error {
	var errs []error
	check := func(bad bool, text string) {
		if bad {
			errs = append(errs, errors.New(text))
		}
	}
	check(strings.TrimSpace(name) == "", "the name is empty")
	check(guard.IsNil(sink), "the sink is nil")
	check(opts.Store != nil && guard.IsNil(opts.Store), "Store is a nil pointer")
	check(opts.Capacity < 0, "Capacity is negative")
	check(opts.MaxBytes < 0, "MaxBytes is negative")
	check(opts.Workers < 0, "Workers is negative")
	check(opts.AttemptTimeout < 0, "AttemptTimeout is negative")
	check(opts.SyncAfter < 0, "SyncAfter is negative")
	check(opts.SyncAfter > 0 && opts.Store == nil, "SyncAfter needs a Store")
	if opts.Store != nil || opts.MaxBytes > 0 {
		errs = append(errs, survivesJSON(reflect.TypeFor[T]()))
	}
	return errors.Join(errs...)
}

// Send accepts a message, or refuses it with [ErrFull] or [ErrClosed]. It never
// blocks. The queue owns v from then on.
func (q *Queue[T]) Send(v T) error {
	size := 0
	if q.ledger.opts.MaxBytes > 0 {
		size = sizeOf(v)
	}
	refused, err := q.ledger.add(v, size)
	if err != nil {
		limit := &q.logs.full
		if errors.Is(err, ErrClosed) {
			limit = &q.logs.closed
		}
		if due(limit) {
			q.logs.queue.LogLater().Error(err, "Message refused", "refused", refused)
		}
	}
	return err
}

func sizeOf[T any](v T) int {
	if size, ok := plainSize(v); ok {
		return size
	}
	encoded, _ := json.Marshal(v) // a value that fails here is the sink's to reject
	return len(encoded)
}

// Sync waits until every message sent so far is delivered, rejected, or safe in
// the store. A saved message stays pending, and the queue goes on delivering it.
// Callers that wait at the same time share one write.
//
// If the store refuses, or a message cannot be saved, Sync returns the cause and
// the messages stay pending. Once the queue has abandoned a message, Sync returns
// an [*AbandonedError]. With no store, Sync is [Queue.Flush].
func (q *Queue[T]) Sync(ctx context.Context) error {
	if q.storage == nil {
		return q.Flush(ctx)
	}
	return q.ledger.sync(ctx)
}

// Flush waits until every message sent so far, those in flight included, has
// been delivered, rejected or parked. It returns an [*AbandonedError] if one was
// abandoned instead. The queue stays open.
func (q *Queue[T]) Flush(ctx context.Context) error { return q.ledger.flush(ctx) }

// Stats returns the accounts.
func (q *Queue[T]) Stats() Stats { return q.ledger.accounts() }

// OnShutdown hands the queue to the shutdown and returns at once, if in a hook.
// The queue keeps accepting until servers, runnables and hooks have stopped,
// and then delivers the rest, so a hook must not close what the sink needs.
//
// Anywhere else it closes the queue and delivers the rest until ctx ends. What
// is left is parked, or returned as an [*AbandonedError].
func (q *Queue[T]) OnShutdown(ctx context.Context) error {
	d := q.logs.queue
	if window.HandOver(ctx, d) {
		return nil
	}
	now := time.Now()
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = now.Add(forever)
	}
	leave := func() { d.BeginShutdown(budget.PlanToLeave(time.Now(), context.Cause(ctx))) }
	if ctx.Err() != nil {
		leave()
	} else {
		d.BeginShutdown(budget.PlanUntil(now, deadline, context.DeadlineExceeded))
		defer context.AfterFunc(ctx, leave)()
	}
	defer process.Release(d)
	return d.Close()
}

// Start blocks until ctx ends. Under lastcall's manager that is all, since the
// manager closes the queue. Anywhere else it then delivers the rest and closes,
// under the ceiling that LASTCALL_GRACE_PERIOD gives.
func (q *Queue[T]) Start(ctx context.Context) error { return window.PartOf(q).Start(ctx) }

// NeedLeaderElection returns false: a standby has messages too.
func (*Queue[T]) NeedLeaderElection() bool { return false }

const forever = 100 * 365 * 24 * time.Hour
