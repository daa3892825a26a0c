package flush

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/flush/internal/blobs"
	"github.com/lastcall-k8s/lastcall/flush/internal/ledger"
	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// QueueOptions configures a [Queue]. The zero value is ready.
type QueueOptions struct {
	// Capacity bounds the pending messages. The default is 10,000.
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
	// through JSON, with all its fields. With nil, what cannot be delivered in
	// time is abandoned.
	Store Store
	// SyncAfter is how long a message may be pending before it is saved, so that
	// a kill cannot lose it. It needs a Store. The default is 1 s.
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
	name        string
	countsBytes bool
	idPrefix    string
	lastID      atomic.Int64

	ledger  *ledger.Ledger[message[T]]
	courier *courier[T]
	storage *storage[T] // It is nil without a store.
	logs    *queueLogs

	shutdownBegins func()
	finished       chan struct{} // It is closed when the shutdown has ended.
}

// The way of one message:
//
//	Send ─> ledger ─> courier ─> Sink
//	         │  ^
//	   saver │  │ another queue's claim
//	         v  │
//	         Store
//
// Send adds it to the ledger (internal/ledger), where it stays until it is
// delivered, rejected, parked or abandoned. The courier offers it to the sink
// (courier.go). If Sync asks, or it waits too long, the saver also writes it to the
// store (saver.go). There its blob is deleted once it is delivered, or is claimed by
// another queue if this one stops first (internal/blobs). driver.go has the shutdown.

// NewQueue returns a queue that delivers from its first Send.
//
// The name identifies it in logs, metrics and the store. Queues with the same name
// and store deliver each other's messages, also across programs. So put the program
// in the name, as in "shop-alerts", or its messages may reach another's destination.
func NewQueue[T any](name string, sink Sink[T], opts QueueOptions) (*Queue[T], error) {
	if err := validate(name, sink, opts); err != nil {
		return nil, fmt.Errorf("queue %q: %w", name, err)
	}
	opts.SyncAfter = cmp.Or(opts.SyncAfter, time.Second)
	cfg := ledger.Config{
		Capacity: cmp.Or(opts.Capacity, 10_000), MaxBytes: opts.MaxBytes,
		Workers: cmp.Or(opts.Workers, 1), AttemptTimeout: cmp.Or(opts.AttemptTimeout, 30*time.Second),
	}
	if opts.Store != nil {
		cfg.MaxStoredBytes = blobs.MaxBytes
	}
	stopping, shutdownBegins := context.WithCancel(context.Background())
	q := &Queue[T]{
		name: name, countsBytes: opts.MaxBytes > 0, idPrefix: blobs.RandomName() + "-",
		ledger: ledger.New[message[T]](cfg), logs: newQueueLogs(),
		shutdownBegins: shutdownBegins, finished: make(chan struct{}),
	}
	q.courier = &courier[T]{
		ledger: q.ledger, sink: sink, timeout: cfg.AttemptTimeout, logs: q.logs,
		stopping: stopping, timetable: q.timetable,
	}
	if opts.Store != nil {
		q.storage = newStorage(q, opts)
		q.courier.keeper = q.storage.keeper
	}
	// From here on a shutdown can find the queue.
	q.logs.queue = process.NewQueue(name, driver[T]{q}, opts.Logger)
	q.member = window.NewMember(&window.Part{Name: name, Log: opts.Logger, Queue: q.logs.queue})
	if q.storage != nil {
		q.storage.start()
	}
	if process.Stopping() { // The signal has told only the queues that existed then.
		q.ledger.Signal()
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
		errs = append(errs, survivesJSON(reflect.TypeFor[T](), opts.Store != nil))
	}
	return errors.Join(errs...)
}

// Send accepts a message, or refuses it with [ErrFull] or [ErrClosed]. With a store
// it also refuses one that could not be saved, because it has no JSON or is over
// 900 KiB. It never blocks. The queue owns v from then on.
func (q *Queue[T]) Send(v T) error {
	err := q.add(v)
	if err != nil {
		q.logs.refused(err, q.ledger.Refuse())
	}
	return err
}

func (q *Queue[T]) add(v T) (err error) {
	item := Item[T]{ID: q.idPrefix + strconv.FormatInt(q.lastID.Add(1), 16), Time: time.Now(), Value: v}
	e := ledger.Entry[message[T]]{Payload: message[T]{Item: item}, Sent: item.Time}
	if q.storage != nil {
		// A working destination needs no room in the store, and it makes some.
		if q.storage.keeper.Full() && q.ledger.Status().SinkErr != nil {
			return fmt.Errorf("%w: %w", ErrFull, blobs.ErrTooManyBlobs)
		}
		if e.Payload.record, err = encodeMessage(item); err != nil {
			return err
		}
		e.StoredSize = len(e.Payload.record.Data())
	}
	if q.countsBytes {
		e.Size = sizeOf(v)
	}
	start, err := q.ledger.Add(e)
	if errors.Is(err, ledger.ErrStoreFull) {
		return fmt.Errorf("%w: %w, %d MiB", ErrFull, err, blobs.MaxBytes>>20)
	}
	if start {
		go q.courier.run()
	}
	return err
}

// Sync waits until every message sent so far is delivered, rejected, or safe in
// the store. A saved message stays pending, and the queue goes on delivering it.
// Callers that wait at the same time share one write.
//
// If the store refuses, Sync returns the cause and the messages stay pending. Once
// the queue has abandoned a message, Sync returns an [*AbandonedError]. With no
// store, Sync is [Queue.Flush].
func (q *Queue[T]) Sync(ctx context.Context) error {
	if q.storage == nil {
		return q.Flush(ctx)
	}
	if err := q.ledger.Sync(ctx); err != nil {
		return fmt.Errorf("saving the messages of queue %q: %w", q.name, err)
	}
	return q.loss()
}

// Flush waits until every message sent so far, those in flight included, has
// been delivered, rejected or parked. The queue stays open.
//
// A message that keeps failing while others arrive is set aside. A Flush that was
// waiting for it returns its error, and later ones pass it over. Once the queue has
// abandoned a message, Flush returns an [*AbandonedError].
func (q *Queue[T]) Flush(ctx context.Context) error {
	if err := q.ledger.Flush(ctx); err != nil {
		return errors.Join(fmt.Errorf("flushing queue %q: %w", q.name, err), q.loss())
	}
	return q.loss()
}

// loss returns an error if the queue has ever abandoned a message. Every loss counts,
// since the message of a caller of Sync may have been abandoned just before the call.
func (q *Queue[T]) loss() error {
	if status := q.ledger.Status(); status.Abandoned > 0 {
		return fmt.Errorf("%w: %w", &AbandonedError{q.name, int(status.Abandoned)}, status.LossCause)
	}
	return nil
}

// Stats returns the accounts.
func (q *Queue[T]) Stats() Stats { return Stats(q.ledger.Status().Counts) }

func (q *Queue[T]) timetable(status ledger.Status) timetable {
	return timetable{Status: status, hasStore: q.storage != nil, bestEffort: status.Begun() && q.logs.queue.BestEffort()}
}

// OnShutdown hands the queue to the shutdown and returns at once, if in a hook.
// The queue keeps accepting until servers, runnables and hooks have stopped,
// and then delivers the rest, so a hook must not close what the sink needs.
//
// Anywhere else it closes the queue and delivers the rest, and what an earlier run
// has parked, until ctx ends. If ctx has no deadline, it leaves a destination that
// takes nothing for a minute. What is left is parked, or returned as an [*AbandonedError].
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
		driver[T]{q}.begin(budget.PlanUntil(now, deadline, context.DeadlineExceeded), true)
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
