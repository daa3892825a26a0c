package flush

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

const (
	pollInterval = 4 * time.Second // and up to a fifth more
	maxClaims    = 8               // bounds memory, and the cost of renewing

	storeRetry        = time.Second
	hurriedStoreRetry = 100 * time.Millisecond

	// rescuePause keeps a process that is about to exit from claiming back what
	// it has just parked.
	rescuePause = 5 * time.Second
)

// claims is the part of a queue's state that concerns picking up parked
// messages. One goroutine, the keeper, makes all the calls to the store for it.
type claims[T any] struct {
	keeperCtx, pollCtx context.Context
	endKeeper, endPoll context.CancelFunc

	held           []*claim[T]
	claimedPending int
	litter         []string // keys to delete
	candidates     []string // keys to try, from the last listing
	unreadable     map[string]bool

	pollAt, retryAt, pausedUntil time.Time
}

func (q *Queue[T]) startKeeper() {
	q.keeperCtx, q.endKeeper = context.WithCancel(context.Background())
	q.pollCtx, q.endPoll = context.WithCancel(q.keeperCtx)
	q.unreadable = map[string]bool{}
	go q.keep()
	if q.opts.SyncAfter > 0 {
		go q.syncRegularly()
	}
}

func (q *Queue[T]) keep() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.keeperCtx.Err() == nil {
		step, at := q.nextStep()
		if step == nil || time.Now().Before(at) {
			q.wait(q.keeperCtx.Done(), at)
			continue
		}
		if err := step(); err != nil {
			q.retryAt = time.Now().Add(storeRetry)
			if q.hurried {
				q.retryAt = time.Now().Add(hurriedStoreRetry)
			}
			q.candidates = nil
			q.logStoreError(err)
		}
		q.wake()
	}
}

// nextStep returns the most urgent thing to do, if any, and when.
func (q *Queue[T]) nextStep() (step func() error, at time.Time) {
	room := q.feed()
	consider := func(f func() error, due time.Time) {
		if due.Before(q.retryAt) {
			due = q.retryAt
		}
		if step == nil || due.Before(at) {
			step, at = f, due
		}
	}
	// While deletes fail, every copy would stay behind, so nothing else is tried.
	if len(q.litter) > 0 {
		return q.sweep, q.retryAt
	}
	for _, c := range q.held {
		switch {
		case c.contest != "":
			return func() error { return q.decide(c) }, q.retryAt
		case c.over():
			consider(func() error { return q.move(c) }, never)
		default:
			consider(func() error { return q.move(c) }, c.key.expires.Add(-renewBefore))
		}
	}
	switch {
	case q.hurried || !room || len(q.held) >= maxClaims:
	case len(q.candidates) > 0:
		consider(q.tryCandidate, time.Now())
	default:
		consider(q.poll, q.pollAt)
	}
	return step, at
}

func (q *Queue[T]) poll() error {
	q.pollAt = time.Now().Add(jittered(pollInterval))
	keys, err := read(q, func(ctx context.Context) ([]string, error) { return q.opts.Store.List(ctx, q.name) })
	if err != nil {
		q.logStoreError(err)
		return nil
	}
	keys = slices.Sorted(slices.Values(keys))
	maps.DeleteFunc(q.unreadable, func(key string, _ bool) bool {
		_, found := slices.BinarySearch(keys, key)
		return !found
	})
	q.candidates = slices.DeleteFunc(keys, func(key string) bool {
		return q.unreadable[key] || time.Now().Before(parseKey(key).expires) ||
			slices.ContainsFunc(q.held, func(c *claim[T]) bool { return c.key.String() == key })
	})
	return nil
}

// tryCandidate reads a blob before it claims it, so that one which cannot be
// delivered stays exactly as it is.
func (q *Queue[T]) tryCandidate() error {
	key := q.candidates[0]
	q.candidates = q.candidates[1:]
	blob, err := read(q, func(ctx context.Context) ([]byte, error) { return q.opts.Store.Get(ctx, q.name, key) })
	if err != nil {
		if !errors.Is(err, ErrNotFound) {
			q.logStoreError(err)
		}
		return nil
	}
	var messages []claimedMessage[T]
	var processStopping bool
	q.unlocked(func() {
		if messages, err = decodeBlob[T](blob); err != nil {
			q.log().Error(err, "Parked messages cannot be read; leaving them in the store", "key", key)
		}
		processStopping = window.ProcessStopping() // a hook may not have told this queue yet
	})
	switch {
	case err != nil:
		q.unreadable[key] = true
	case q.hurried || processStopping || time.Now().Before(q.pausedUntil):
		q.candidates = nil
	default:
		return q.claimBlob(key, messages)
	}
	return nil
}

// read makes a call that shutdown need not wait for. The caller holds the lock.
func read[T, R any](q *Queue[T], f func(context.Context) (R, error)) (value R, err error) {
	ctx, cancel := context.WithTimeout(q.pollCtx, storeTimeout)
	defer cancel()
	q.unlocked(func() { value, _, err = call(ctx, func() (R, error) { return f(ctx) }) })
	return value, err
}

func (q *Queue[T]) logStoreError(err error) {
	if (!q.hurried || !errors.Is(err, context.Canceled)) && due(&q.logs.store) {
		q.unlocked(func() { q.log().Error(err, "The store is failing; parked messages stay in it") })
	}
}

// stopClaiming gives back the part of each claim that has not been accepted.
func (q *Queue[T]) stopClaiming() {
	if q.opts.Store != nil {
		q.endPoll()
		q.pauseClaiming()
	}
}

func (q *Queue[T]) pauseClaiming() {
	q.pausedUntil, q.retryAt = time.Now().Add(rescuePause), never
	for _, c := range q.held {
		c.returned = true
	}
	q.wake()
}

// awaitClaims waits, for 1 s at most, until the keeper has ended every claim.
// One that is left expires by itself, and then is delivered again.
func (q *Queue[T]) awaitClaims(plan *window.Plan) {
	limit := time.Now().Add(time.Second)
	for len(q.held)+len(q.litter) > 0 {
		if plan.ParkBy.Before(limit) { // it can shrink meanwhile
			limit = plan.ParkBy
		}
		if !time.Now().Before(limit) {
			return
		}
		q.wait(nil, limit)
	}
}

func (q *Queue[T]) stopKeeper() {
	if q.opts.Store != nil {
		q.endKeeper()
	}
}
