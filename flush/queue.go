package flush

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"
	"weak"

	"github.com/go-logr/logr"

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
	// Store takes what cannot be delivered in time, and gives it to the next
	// queue of the same name. The message type must then survive a round trip
	// through JSON. With nil, what cannot be delivered is abandoned.
	Store Store
	// SyncAfter saves a message in the background once it has been pending this
	// long. It needs a Store. Unset, that happens only after the signal.
	SyncAfter time.Duration
	// Logger defaults to controller-runtime's, and during shutdown to that of
	// the manager or server.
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
	name     string
	sink     Sink[T]
	opts     QueueOptions
	idPrefix string
	epoch    time.Time // entries are stamped with the monotonic time since
	logs     queueLogs

	mu      sync.Mutex
	changed chan struct{} // made by a waiter, closed by wake
	stats   Stats         // Accepted is also the last sequence number
	retries int64
	bytes   int
	wall    time.Time // the epoch, by the wall clock as it is set now
	waiting fifo[entry[T]]
	closed  bool

	delivery[T]
	stopping[T]
	claims[T]
}

// NewQueue returns a queue that delivers from its first Send. The name
// identifies it in logs, metrics and the store.
func NewQueue[T any](name string, sink Sink[T], opts QueueOptions) (*Queue[T], error) {
	if err := validate(name, sink, opts); err != nil {
		return nil, fmt.Errorf("queue %q: %w", name, err)
	}
	opts.Capacity = cmp.Or(opts.Capacity, 10_000)
	opts.Workers = cmp.Or(opts.Workers, 1)
	opts.AttemptTimeout = cmp.Or(opts.AttemptTimeout, 30*time.Second)

	q := &Queue[T]{name: name, sink: sink, opts: opts, idPrefix: randomName() + "-", epoch: time.Now()}
	q.logs.init(name, opts.Logger)
	q.member = window.NewMember(&window.Part{Name: name, Log: opts.Logger, FallbackLog: defaultLogger(), Queue: driver[T]{q}})
	ref := weak.Make(q)
	window.Register(func() window.Queue {
		if q := ref.Value(); q != nil {
			return driver[T]{q}
		}
		return nil
	})
	if opts.Store != nil {
		q.startKeeper()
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
	check(window.IsNil(sink), "the sink is nil")
	check(opts.Store != nil && window.IsNil(opts.Store), "Store is a nil pointer")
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
	at, size := time.Since(q.epoch), 0
	if q.opts.MaxBytes > 0 {
		size = sizeOf(v)
	}
	q.mu.Lock()
	if q.closed || !q.fits(size) {
		return q.refuseAndUnlock()
	}
	q.accept(v, size).at = at
	q.mu.Unlock()
	return nil
}

func (q *Queue[T]) fits(size int) bool {
	return q.stats.Pending < int64(q.opts.Capacity) && q.bytes+size <= q.opts.MaxBytes
}

// accept adds a pending message, and returns it for the caller to say where it came from.
func (q *Queue[T]) accept(v T, size int) *entry[T] {
	if q.stats.Pending == 0 {
		// The wall clock may have been set, but a pending message keeps its time.
		now := time.Now()
		q.wall = now.Add(-now.Sub(q.epoch))
	}
	q.stats.Accepted++
	q.stats.Pending++
	q.bytes += size
	e := q.waiting.push()
	e.value, e.seq, e.size = v, q.stats.Accepted, size
	if len(q.lanes) < q.opts.Workers {
		q.addLane()
	}
	return e
}

func (q *Queue[T]) refuseAndUnlock() error {
	err, limit := ErrFull, &q.logs.full
	if q.closed {
		err, limit = ErrClosed, &q.logs.closed
	}
	q.stats.Refused++
	refused := q.stats.Refused
	q.mu.Unlock()
	if due(limit) {
		q.log().Error(err, "Message refused", "refused", refused)
	}
	return err
}

func sizeOf[T any](v T) int {
	switch v := any(v).(type) {
	case string:
		return len(v)
	case []byte:
		return len(v)
	default:
		encoded, _ := json.Marshal(v) // such a value is the sink's to reject
		return len(encoded)
	}
}

// settle moves entries out of Pending, into the given account.
func (q *Queue[T]) settle(entries []entry[T], account *int64) {
	// Most queues have neither sizes nor claims, and senders are waiting for the lock.
	for i := 0; i < len(entries) && q.bytes+q.claimedPending > 0; i++ {
		e := &entries[i]
		q.bytes -= e.size
		if e.claimed != nil {
			q.settleClaimed(e.claimed, account != &q.stats.Parked)
		}
	}
	*account += int64(len(entries))
	q.stats.Pending -= int64(len(entries))
	q.wake()
}

// Flush waits until every message sent so far, those in flight included, has
// been delivered, rejected or parked. It returns an [*AbandonedError] if one was
// abandoned instead. The queue stays open.
func (q *Queue[T]) Flush(ctx context.Context) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	last, abandoned := q.stats.Accepted, q.stats.Abandoned
	for e := q.oldest(); e != nil && e.seq <= last; e = q.oldest() {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("flushing queue %q, with %d message(s) pending: %w", q.name, q.stats.Pending, err)
		}
		q.wait(ctx.Done(), never)
	}
	if q.stats.Abandoned > abandoned || q.closed {
		return q.abandonedError()
	}
	return nil
}

// oldest returns the pending entry that was accepted first, or nil.
func (q *Queue[T]) oldest() *entry[T] {
	oldest := q.waiting.front()
	consider := func(entries []entry[T]) {
		if len(entries) > 0 && (oldest == nil || entries[0].seq < oldest.seq) {
			oldest = &entries[0]
		}
	}
	consider(q.evicted)
	for _, l := range q.lanes {
		consider(l.entries)
	}
	return oldest
}

// Stats returns the accounts.
func (q *Queue[T]) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.stats
}

// OnShutdown hands the queue to the shutdown and returns at once, if in a hook.
// The queue keeps accepting until servers, runnables and hooks have stopped,
// and then delivers the rest, so a hook must not close what the sink needs.
//
// Anywhere else it closes the queue and delivers the rest until ctx ends. What
// is left is parked, or returned as an [*AbandonedError].
func (q *Queue[T]) OnShutdown(ctx context.Context) error {
	d := driver[T]{q}
	if w := window.From(ctx); w != nil && w.IsStopping() && w.Hold(d) {
		return nil
	}
	now := time.Now()
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = now.Add(forever)
	}
	leave := func() { d.Hurry(window.PlanToLeave(time.Now(), context.Cause(ctx))) }
	if ctx.Err() != nil {
		leave()
	} else {
		d.Hurry(window.PlanUntil(now, deadline, context.DeadlineExceeded))
		defer context.AfterFunc(ctx, leave)()
	}
	defer window.Release(d)
	return d.Close()
}

// Start blocks until ctx ends. Under lastcall's manager that is all, since the
// manager closes the queue. Anywhere else it then delivers the rest and closes,
// under the ceiling that LASTCALL_GRACE_PERIOD gives.
func (q *Queue[T]) Start(ctx context.Context) error { return window.PartOf(q).Start(ctx) }

// NeedLeaderElection returns false: a standby has messages too.
func (*Queue[T]) NeedLeaderElection() bool { return false }

const forever = 100 * 365 * 24 * time.Hour

var never time.Time

// wait releases the lock until the queue changes, done is closed, or it is time.
func (q *Queue[T]) wait(done <-chan struct{}, until time.Time) {
	if q.changed == nil {
		q.changed = make(chan struct{})
	}
	changed := q.changed
	q.mu.Unlock()
	defer q.mu.Lock()

	var timeout <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(time.Until(until))
		defer timer.Stop()
		timeout = timer.C
	}
	select {
	case <-changed:
	case <-done:
	case <-timeout:
	}
}

func (q *Queue[T]) wake() {
	if q.changed != nil {
		close(q.changed)
		q.changed = nil
	}
}

// unlocked runs f without the lock, which the caller holds.
func (q *Queue[T]) unlocked(f func()) {
	q.mu.Unlock()
	defer q.mu.Lock()
	f()
}
