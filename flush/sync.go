package flush

import (
	"context"
	"fmt"
	"time"
)

// Sync waits until everything sent so far is delivered, rejected, or safe in
// the store. With no store it is [Queue.Flush].
func (q *Queue[T]) Sync(ctx context.Context) error {
	if q.opts.Store == nil {
		return q.Flush(ctx)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.evicting {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("saving queue %q: %w", q.name, err)
		}
		q.wait(ctx.Done(), never)
	}
	if q.stats.Pending > int64(q.claimedPending) {
		q.evict(time.Now().Add(storeTimeout), context.Canceled)
		q.pollAt = never // the keeper takes the messages back, and delivery goes on
		q.wake()
	}
	return q.abandonedError()
}

// syncRegularly carries out SyncAfter until the queue has closed.
func (q *Queue[T]) syncRegularly() {
	for {
		select {
		case <-q.keeperCtx.Done():
			return
		case <-time.After(q.opts.SyncAfter):
			_ = q.Sync(q.keeperCtx) // a loss is reported when the queue closes
		}
	}
}
