// Package ledger holds a queue's pending messages and its accounts, and decides
// which message the sink is offered next. It calls no sink, store or logger, and
// runs no code of its callers under its lock.
//
// This file has the accounts. calls.go has the rules for delivery, saving.go what
// the store's side needs, and shutdown.go the queue's end.
//
// Exported methods take the lock, and the others need it.
package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// The reasons why [Ledger.Add] refuses a message.
var (
	ErrClosed    = errors.New("queue is closed")
	ErrFull      = errors.New("queue is full")
	ErrStoreFull = errors.New("the backlog is at the limit of the store")
)

// Config is what a ledger needs of the queue's options.
type Config struct {
	Capacity       int
	MaxBytes       int // With zero, every [Entry.Size] must be zero too.
	MaxStoredBytes int // Zero means that there is no store.
	Workers        int
	AttemptTimeout time.Duration
}

// Counts is flush.Stats.
type Counts struct {
	Accepted, Delivered, Rejected, Parked, Abandoned, Pending, Refused int64
}

// Entry is what the queue tells the ledger about a message. It never changes.
type Entry[P any] struct {
	Payload    P
	Sent       time.Time // It is when Send accepted the message, perhaps in another process.
	Size       int       // It counts against [Config.MaxBytes],
	StoredSize int       // and this against [Config.MaxStoredBytes].
}

// Message is an accepted message. Only its Entry may be read outside the ledger.
type Message[P any] struct {
	Entry[P]

	seq      int64 // It counts accepted messages from 1.
	accepted time.Time
	pickedUp bool
	state    state
	trouble  *trouble // It is nil until the message fails.
	links    [lists]link[P]
}

// state is what happens next to a message.
type state int

const (
	waiting  state = iota // It waits for a call, in the line or among the retries.
	offered               // It is in a call to the sink.
	givenUp               // It is to be moved to the rejected messages.
	finished              // It has had its last try, and is parked once it is saved.
	settled               // It is no longer pending.
)

// Ledger is the state of one queue. P is what the queue keeps for each message.
type Ledger[P any] struct {
	cfg Config

	mu       sync.Mutex
	watchers []chan struct{}

	counts             Counts
	bytes, storedBytes int
	pickedUp           int  // So many pending messages came from the store.
	crowded            bool // A message has found no room since the last one left.

	pending   list[P]
	unflushed list[P] // These are the pending messages that are not set aside.
	unsaved   list[P]
	givenUp   []*Message[P]

	delivery delivery[P]
	shutdown Shutdown
}

// New returns an empty ledger.
func New[P any](cfg Config) *Ledger[P] {
	return &Ledger[P]{
		cfg:     cfg,
		pending: list[P]{id: pendingList}, unflushed: list[P]{id: unflushedList}, unsaved: list[P]{id: unsavedList},
		delivery: newDelivery[P](cfg),
	}
}

// Add accepts a message. If start is set, the queue was idle, and the caller must
// see to it that [Ledger.Next] is called.
func (l *Ledger[P]) Add(e Entry[P]) (start bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.shutdown.Closed:
		return false, ErrClosed
	case l.counts.Pending >= int64(l.cfg.Capacity) || l.bytes+e.Size > l.cfg.MaxBytes:
		l.crowded = l.crowded || e.Size <= l.cfg.MaxBytes
		return false, ErrFull
	case l.storedBytes+e.StoredSize > l.cfg.MaxStoredBytes:
		l.crowded = true
		return false, ErrStoreFull
	}
	m := &Message[P]{Entry: e, accepted: e.Sent}
	start = l.accept(m)
	if l.hasStore() {
		l.unsaved.push(m)
	}
	return start, nil
}

// Refuse counts a message that was not accepted, and returns the total.
func (l *Ledger[P]) Refuse() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts.Refused++
	return l.counts.Refused
}

func (l *Ledger[P]) hasStore() bool { return l.cfg.MaxStoredBytes > 0 }

func (l *Ledger[P]) accept(m *Message[P]) (start bool) {
	d := &l.delivery
	if l.unflushed.len == 0 {
		d.silentSince = m.accepted
	}
	l.counts.Accepted++
	l.counts.Pending++
	l.bytes += m.Size
	l.storedBytes += m.StoredSize
	m.seq = l.counts.Accepted
	l.pending.push(m)
	l.unflushed.push(m)
	d.line.push(m)
	l.notify()
	start, d.attended = !d.attended, true
	return start
}

// settle moves a message from Pending to the given account.
func (l *Ledger[P]) settle(m *Message[P], account *int64) {
	m.state = settled
	*account++
	l.counts.Pending--
	l.bytes -= m.Size
	if account != &l.counts.Parked { // What is parked still takes room in the store.
		l.storedBytes -= m.StoredSize
	}
	if m.pickedUp {
		l.pickedUp--
	}
	l.crowded = false
	l.pending.remove(m)
	l.unflushed.remove(m)
	l.unsaved.remove(m)
	l.delivery.line.remove(m)
	l.notify()
}

// Flush waits until each message so far has left or is set aside. It returns the
// sink's error for one that is set aside meanwhile.
func (l *Ledger[P]) Flush(ctx context.Context) error { return l.await(ctx, &l.unflushed) }

// await waits until the messages that are on a list now have left it.
func (l *Ledger[P]) await(ctx context.Context, on *list[P]) error {
	l.mu.Lock()
	w := on.addWaiter()
	l.notify() // A caller of Sync makes a save due.
	l.mu.Unlock()
	select {
	case <-w.done:
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if on.removeWaiter(w) {
		return fmt.Errorf("%d message(s) pending: %w", l.counts.Pending, ctx.Err())
	}
	return w.err
}

// Status is the state of a queue at one moment. A time is zero if there is no such message.
type Status struct {
	Counts
	Shutdown
	OldestSent   time.Time // It is that of the first pending message.
	WaitingSince time.Time // It is when the first message that is not set aside was accepted.
	UnsavedSince time.Time
	Unsaved      int
	SyncWaits    bool
	GivenUp      int

	Calls       int           // So many calls to the sink are running.
	Retries     int64         // So many have failed.
	SinkErr     error         // It is the last failure in the line, unless a message has arrived since.
	SilentSince time.Time     // The destination has taken nothing since, although there were messages.
	NotBefore   time.Time     // The destination has asked for no call until then.
	CallTime    time.Duration // It is that of the last call that delivered something.
}

// Status returns the state.
func (l *Ledger[P]) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	d := &l.delivery
	s := Status{
		Counts: l.counts, Shutdown: l.shutdown,
		Unsaved: l.unsaved.len, SyncWaits: len(l.unsaved.waiters) > 0, GivenUp: len(l.givenUp),
		Calls: d.calls, Retries: d.failedCalls, SinkErr: d.stall.err,
		SilentSince: d.silentSince, NotBefore: d.notBefore, CallTime: d.callTime,
	}
	if m := l.pending.front; m != nil {
		s.OldestSent = m.Sent
	}
	if m := l.unflushed.front; m != nil {
		s.WaitingSince = m.accepted
	}
	if m := l.unsaved.front; m != nil {
		s.UnsavedSince = m.accepted
	}
	return s
}

// Watch returns a channel that is ready after each change, until stop is called.
func (l *Ledger[P]) Watch() (changed <-chan struct{}, stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ch := make(chan struct{}, 1)
	l.watchers = append(l.watchers, ch)
	return ch, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.watchers = slices.DeleteFunc(l.watchers, func(other chan struct{}) bool { return other == ch })
	}
}

func (l *Ledger[P]) notify() {
	for _, ch := range l.watchers {
		select {
		case ch <- struct{}{}:
		default:
		}
	}
}
