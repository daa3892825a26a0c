package flush

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
	"golang.org/x/sync/errgroup"
)

const (
	maxMessageBytes = 900 << 10 // as JSON, with its ID and time; it must fit a Secret
	maxParkedBytes  = 64 << 20  // in one eviction
	blobBytes       = 512 << 10 // a blob is filled to this, unless one message is larger
	parallelPuts    = 4
)

// park writes entries to the store, and abandons what that does not confirm by
// the deadline. The caller holds the lock.
func (q *Queue[T]) park(entries []entry[T], deadline time.Time) {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	ctx, release := context.WithDeadline(ctx, deadline)
	defer release()
	q.evicted, q.parkTimer = entries, time.AfterFunc(forever, func() { cancel(context.DeadlineExceeded) })

	wall := q.wall
	q.unlocked(func() { q.writeBlobs(ctx, entries, q.appendItems(nil, entries, wall)) })

	q.parkTimer.Stop()
	q.evicted, q.parkTimer = nil, nil
}

// writeBlobs encodes the next blob while the earlier ones are being written.
func (q *Queue[T]) writeBlobs(ctx context.Context, entries []entry[T], items []Item[T]) {
	var puts errgroup.Group
	puts.SetLimit(parallelPuts)
	var (
		held        []entry[T]
		messages    [][]byte
		size, total int
		order       int64
	)
	put := func() {
		blobEntries, blob, key := held, encodeBlob(messages), blobKey{order: order}.fresh(never)
		held, messages, size = nil, nil, 0
		puts.Go(func() error {
			q.settleParked(blobEntries, q.put(ctx, key.String(), blob))
			return nil
		})
	}
	for i, item := range items {
		if ctx.Err() != nil {
			q.settleParked(entries[i:], context.Cause(ctx))
			break
		}
		message, err := encodeMessage(item)
		if err != nil {
			q.settleParked(entries[i:i+1], err)
			continue
		}
		if total += len(message); total > maxParkedBytes {
			q.settleParked(entries[i:], fmt.Errorf("the backlog is over the limit of %d MiB", maxParkedBytes>>20))
			break
		}
		if size > 0 && size+len(message) > blobBytes {
			put()
		}
		if size == 0 {
			order = max(order+1, item.Time.UnixNano())
		}
		held, messages, size = append(held, entries[i]), append(messages, message), size+len(message)
	}
	if size > 0 {
		put()
	}
	_ = puts.Wait() // each put has settled its own messages
}

// put tries a few times, since the messages have no other chance.
func (q *Queue[T]) put(ctx context.Context, key string, blob []byte) error {
	var refusal error
	err := backoff.Retry(func() error {
		err := callStore(ctx, func() error { return q.opts.Store.Put(ctx, q.name, key, blob) })
		if cutOff := err != nil && ctx.Err() != nil; !cutOff || refusal == nil { // the deadline must not hide the cause
			refusal = err
		}
		return err
	}, backoff.WithContext(backoff.WithMaxRetries(newBackoff(20*time.Millisecond, time.Second), 5), ctx))
	return cmp.Or(refusal, err)
}

func (q *Queue[T]) settleParked(entries []entry[T], err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err == nil {
		q.settle(entries, &q.stats.Parked)
	} else {
		q.abandon(entries, fmt.Errorf("parking failed: %w", err), q.lastErr)
	}
}
