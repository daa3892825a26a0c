package flush

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

const (
	maxBatch = 1024

	// badDestinationWait is the pause after a failure that a person must mend.
	badDestinationWait = 30 * time.Second
	// longOutage is when a passing failure becomes worth an error in the log.
	longOutage = time.Minute
	// maxCrashes is how often one message may break the sink before it is rejected.
	maxCrashes = 5
)

var errNoProgress = errors.New("the sink took no message and gave no error")

// delivery is the part of a queue's state that its workers share.
type delivery[T any] struct {
	lanes     []*lane[T]
	notBefore time.Time // the service asked us to wait
	lastErr   error     // of the sink, since its last success
}

// lane is one worker and the messages that it has taken. A worker exists only
// while there is work, so an idle queue has no goroutine.
type lane[T any] struct {
	entries []entry[T]
	cancel  context.CancelCauseFunc // of the call in flight, or nil

	backoff      backoff.BackOff
	retryAt      time.Time
	failingSince time.Time
	suspects     int // messages to offer one at a time, since a batch broke the sink
	crashes      int // on the first of them
}

func (q *Queue[T]) addLane() {
	if q.halted() {
		q.wake() // the message is for whoever parks
		return
	}
	l := &lane[T]{}
	q.resetBackoff(l)
	q.lanes = append(q.lanes, l)
	go q.work(l)
}

func (q *Queue[T]) resetBackoff(l *lane[T]) {
	l.backoff, l.retryAt = newBackoff(100*time.Millisecond, 20*time.Second), never
	if q.hurried {
		l.backoff = newBackoff(50*time.Millisecond, 400*time.Millisecond)
	}
}

// work delivers until there is nothing left, or the lane's messages are evicted.
func (q *Queue[T]) work(l *lane[T]) {
	pprof.SetGoroutineLabels(context.Background()) // not those of whoever called Send
	var items []Item[T]                            // l.entries, as far as converted
	q.mu.Lock()
	defer q.mu.Unlock()
	for slices.Contains(q.lanes, l) && len(l.entries)+q.waiting.n > 0 {
		now := time.Now()
		switch {
		case q.halted() || q.outOfTime():
			q.wait(nil, never)
		case now.Before(q.notBefore):
			q.wait(nil, q.notBefore)
		case now.Before(l.retryAt):
			q.wait(nil, l.retryAt)
		default:
			items = q.attempt(l, items, now)
		}
	}
	q.lanes = slices.DeleteFunc(q.lanes, func(other *lane[T]) bool { return other == l })
	q.waiting.trim()
}

// attempt tops up the lane's batch, offers it once, and returns what is left.
func (q *Queue[T]) attempt(l *lane[T], items []Item[T], now time.Time) []Item[T] {
	share := min((len(l.entries)+q.waiting.n+q.opts.Workers-1)/q.opts.Workers, maxBatch)
	l.entries = q.waiting.take(l.entries, share-len(l.entries))
	fresh, wall, offered := l.entries[len(items):], q.wall, len(l.entries)
	if l.suspects > 0 {
		offered = 1
	}

	deadline := now.Add(q.opts.AttemptTimeout)
	if q.hurried && q.giveUpAt().Before(deadline) {
		deadline = q.giveUpAt()
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	l.cancel = cancel

	var n int
	var crashed bool
	var err error
	q.unlocked(func() {
		ctx, release := context.WithDeadline(ctx, deadline)
		defer release()
		items = q.appendItems(items, fresh, wall)
		batch := items[:offered:offered]
		n, crashed, err = call(ctx, func() (int, error) { return q.sink.Deliver(ctx, batch) })
	})
	l.cancel = nil

	switch {
	case n < 0 && err != nil && !verdictOf(err).permanent:
		n = 0
	case n < 0 || n > offered:
		n, crashed, err = 0, true, fmt.Errorf("the sink claimed %d of %d message(s)", n, offered)
	case n == 0 && err == nil:
		err = errNoProgress
	}
	q.complete(l, n, &q.stats.Delivered)
	// Our own cancellation must not hide the failure that came before it.
	if cutOff := q.halted() || q.outOfTime(); err != nil && (!cutOff || verdictOf(err).permanent) {
		q.handleFailure(l, err, crashed, items[n:offered])
	}
	return items[len(items)-len(l.entries):]
}

// complete settles the lane's first n messages.
func (q *Queue[T]) complete(l *lane[T], n int, account *int64) {
	q.settle(l.entries[:n], account)
	if n == 0 {
		return
	}
	clear(l.entries[:n])
	if n == len(l.entries) {
		l.entries = l.entries[:0]
	} else {
		l.entries = l.entries[n:]
	}
	l.suspects, l.crashes, l.failingSince, q.lastErr = max(l.suspects-n, 0), 0, never, nil
	q.resetBackoff(l)
}

// handleFailure rejects rest[0], or decides when to try again.
func (q *Queue[T]) handleFailure(l *lane[T], err error, crashed bool, rest []Item[T]) {
	v, now := verdictOf(err), time.Now()
	if crashed {
		// One bad message must not hold up the others for ever.
		l.suspects = max(l.suspects, len(rest))
		l.crashes++
		v = verdict{permanent: l.crashes > maxCrashes}
	}
	if v.badDestination && q.hurried {
		v.wait = max(v.wait, badDestinationWait) // nobody will mend it in time
	}
	if until := now.Add(max(v.wait, callGrace)); v.wait > 0 && until.After(q.notBefore) {
		q.notBefore = until
	}
	if len(rest) == 0 {
		return
	}
	if v.permanent {
		q.complete(l, 1, &q.stats.Rejected)
		if rejected := q.stats.Rejected; due(&q.logs.rejected) {
			q.unlocked(func() { q.log().Error(err, "Message rejected", "id", rest[0].ID, "rejected", rejected) })
		}
		return
	}

	switch {
	case v.badDestination:
		l.retryAt = now.Add(jittered(badDestinationWait))
	case v.wait <= 0:
		l.retryAt = now.Add(l.backoff.NextBackOff())
	}
	if l.failingSince.IsZero() {
		l.failingSince = now
	}
	q.retries++
	q.lastErr = err
	serious, pending := crashed || v.badDestination || now.Sub(l.failingSince) >= longOutage, q.stats.Pending
	q.unlocked(func() {
		switch {
		case serious && due(&q.logs.failing):
			q.log().Error(err, "Delivery is failing; keeping the messages", append([]any{"pending", pending}, window.PanicStack(err)...)...)
		case !serious && due(&q.logs.retrying):
			q.log().Info("Delivery will be retried", "cause", err.Error(), "pending", pending)
		}
	})
}

func (q *Queue[T]) inFlight() bool {
	return slices.ContainsFunc(q.lanes, func(l *lane[T]) bool { return l.cancel != nil })
}
