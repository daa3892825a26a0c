package flush

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// state says what a queue still does with messages. A shutdown ends accepting
// and delivering in either order, so each has a bit of its own.
type state uint8

const (
	accepting state = 1 << iota
	delivering

	open = accepting | delivering
)

// ledger holds a queue's pending messages and its accounts, under the one lock
// that Send takes. Everything else works on them through its methods. It never
// calls the sink, the store or a logger.
//
// This file has the accounts. The other ledger files have what the workers, the
// store's side and the shutdown ask of it. Methods with the suffix Locked need
// the lock, and the others take it.
type ledger[T any] struct {
	// Send reads the epoch before it takes the lock, so the two are on different cache lines.
	epoch       time.Time // entries are stamped with the monotonic time since this
	name        string
	opts        QueueOptions
	startWorker func(*seat)

	mu       sync.Mutex
	state    state
	stats    Stats
	bytes    int
	pending  backlog[T]
	settled  int64 // no message up to this sequence number is pending
	pickedUp int   // how many pending messages came from the store
	stamp    stamp[T]
	arrived  event // a message was accepted
	changed  event // messages were settled or saved, or the state or the plan changed

	delivery delivery
	saving   saving
	shutdown shutdown
}

func newLedger[T any](name string, opts QueueOptions, startWorker func(*seat)) *ledger[T] {
	return &ledger[T]{
		name: name, opts: opts, epoch: time.Now(), startWorker: startWorker,
		state: open, stamp: stamp[T]{idPrefix: randomName() + "-"},
	}
}

// add accepts a message from Send. If it refuses, it also returns how many it
// has refused so far.
func (l *ledger[T]) add(v T, size int) (refused int64, err error) {
	at := time.Since(l.epoch)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closedLocked():
		err = ErrClosed
	case l.fitsLocked(size), size <= l.opts.MaxBytes && l.delivery.probes.pass():
		l.acceptLocked(v, size, at)
		return 0, nil
	default:
		err = ErrFull
	}
	l.stats.Refused++
	return l.stats.Refused, err
}

func (l *ledger[T]) closedLocked() bool { return l.state&accepting == 0 }

// fitsLocked needs no special case for an unset MaxBytes, since every size is then zero.
func (l *ledger[T]) fitsLocked(size int) bool {
	return l.stats.Pending < int64(l.opts.Capacity) && l.bytes+size <= l.opts.MaxBytes
}

func (l *ledger[T]) acceptLocked(v T, size int, at time.Duration) *entry[T] {
	if l.stats.Pending == 0 {
		// The wall clock may have been set, but a pending message keeps its time.
		now := time.Now()
		l.stamp.epoch = now.Add(-now.Sub(l.epoch))
	}
	e := l.pending.add()
	e.value, e.size, e.at = v, size, at
	l.stats.Accepted++
	l.stats.Pending++
	l.bytes += size
	l.delivery.waiting++
	l.addWorkerLocked()
	l.arrived.fire()
	return e
}

// settleLocked moves messages from Pending to the given account, and tells
// their records whether the store must still keep them.
func (l *ledger[T]) settleLocked(entries []*entry[T], account *int64, f fate) {
	for _, e := range entries {
		l.bytes -= e.size
		if e.record != nil {
			e.record.settle(f)
			delete(l.saving.unsavable, e.seq)
		}
		if e.pickedUp() {
			l.pickedUp--
		}
	}
	l.pending.remove(entries)
	*account += int64(len(entries))
	l.stats.Pending -= int64(len(entries))
	l.changed.fire()
}

// oldestLocked returns the pending message that was accepted first, or nil.
func (l *ledger[T]) oldestLocked() *entry[T] {
	return l.pending.first(&l.settled, func(*entry[T]) bool { return true })
}

func (l *ledger[T]) acceptedAt(e *entry[T]) time.Time { return l.epoch.Add(e.at) }

// flush waits until no message that has been accepted so far is pending.
func (l *ledger[T]) flush(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.stats
	for e := l.oldestLocked(); e != nil && e.seq <= before.Accepted; e = l.oldestLocked() {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("flushing queue %q, with %d message(s) pending: %w", l.name, l.stats.Pending, err)
		}
		l.changed.wait(&l.mu, ctx.Done(), never)
	}
	// A forgotten queue that lives on starts afresh. For any other, every loss counts,
	// since the caller's message may have been abandoned just before the call.
	if l.state == open && l.stats.Abandoned == before.Abandoned {
		return nil
	}
	return l.lossLocked()
}

func (l *ledger[T]) accounts() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stats
}

// nextChange returns a channel that is closed when messages are next settled or saved.
func (l *ledger[T]) nextChange() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changed.next()
}

// measure returns the figures for the metrics.
func (l *ledger[T]) measure() sample {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := sample{Stats: l.stats, retries: l.delivery.retries}
	if e := l.oldestLocked(); e != nil {
		s.age = time.Since(l.stamp.time(e))
	}
	return s
}
