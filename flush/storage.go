package flush

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	storeTimeout = 10 * time.Second

	// How many calls to the store each of these steps makes at once.
	parallelPuts    = 4
	parallelClaims  = 8
	parallelDeletes = 16

	// A queue that leaves waits this long for the store to forget what it has
	// delivered. The second value is for a store that has never taken a write,
	// and so probably holds nothing.
	handOverWait      = 10 * time.Second
	shortHandOverWait = 2 * time.Second
)

// storage is a queue's side of its store. Three goroutines share a shelf, which
// lists the blobs that the queue owns:
//
//   - the saver writes pending messages to new blobs;
//   - the picker claims blobs that nobody owns, and gives their messages to the ledger;
//   - the keeper renews the ownership, merges small blobs, and deletes what is delivered.
//
// One rule makes a kill at any step safe: a blob is deleted only when each of its
// messages is delivered, rejected, or confirmed under another key.
type storage[T any] struct {
	ledger *ledger[T]
	store  *storeClient
	shelf  *shelf
	logs   *queueLogs

	life       context.Context
	end        context.CancelFunc
	stopPicker context.CancelFunc
}

func startStorage[T any](l *ledger[T], logs *queueLogs) *storage[T] {
	s := &storage[T]{ledger: l, logs: logs, shelf: newShelf()}
	s.store = &storeClient{store: l.opts.Store, queue: l.name, wrote: l.noteWriteTime}
	s.life, s.end = context.WithCancel(context.Background())
	go (&saver[T]{ledger: l, store: s.store, shelf: s.shelf, logs: logs}).run(s.life)
	go (&keeper{store: s.store, shelf: s.shelf, logs: logs}).run(s.life, l.nextChange)
	s.startPicker(0)
	return s
}

func (s *storage[T]) startPicker(delay time.Duration) {
	var wanted context.Context
	wanted, s.stopPicker = context.WithCancel(s.life)
	p := &picker[T]{ledger: s.ledger, store: s.store, shelf: s.shelf, logs: s.logs, life: s.life}
	go p.run(wanted, delay)
}

// awaitHandOver waits until the store holds just what the queue has left behind,
// free for another queue to take. What is not done by then is not lost: the
// blobs come free when they expire, perhaps with messages that were delivered.
func (s *storage[T]) awaitHandOver(ctx context.Context) {
	start := time.Now()
	empty := s.shelf.awaitEmpty(ctx, start.Add(shortHandOverWait))
	if !empty && s.store.hasWritten.Load() {
		empty = s.shelf.awaitEmpty(ctx, start.Add(handOverWait))
	}
	if !empty {
		s.logs.log().Info("The store was not tidied in time; its messages may arrive late or twice")
	}
}

func (s *storage[T]) close() {
	s.end()
	s.ledger.wakeSaver()
}

// storeClient calls a [Store] for one queue. Each call has a time limit, and
// returns even if the store panics or ignores its context.
type storeClient struct {
	store      Store
	queue      string
	wrote      func(time.Duration) // gets the duration of each confirmed put
	hasWritten atomic.Bool
}

func (c *storeClient) put(ctx context.Context, key blobKey, records []*record) error {
	start, blob := time.Now(), encodeBlob(records)
	_, err := callStore(ctx, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, c.store.Put(ctx, c.queue, key.String(), blob)
	})
	if err == nil {
		c.hasWritten.Store(true)
		c.wrote(time.Since(start))
	}
	return err
}

func (c *storeClient) list(ctx context.Context) ([]string, error) {
	return callStore(ctx, func(ctx context.Context) ([]string, error) { return c.store.List(ctx, c.queue) })
}

func (c *storeClient) get(ctx context.Context, key string) ([]byte, error) {
	return callStore(ctx, func(ctx context.Context) ([]byte, error) { return c.store.Get(ctx, c.queue, key) })
}

// delete reports whether this call was the one that removed the blob.
func (c *storeClient) delete(ctx context.Context, key string) (won bool, err error) {
	_, err = callStore(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.store.Delete(ctx, c.queue, key) })
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

func callStore[R any](ctx context.Context, f func(context.Context) (R, error)) (value R, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err = ctx.Err(); err == nil {
		value, _, err = call(ctx, func() (R, error) { return f(ctx) })
	}
	if cause := context.Cause(ctx); err != nil && cause != nil && !errors.Is(err, cause) {
		err = fmt.Errorf("%w: %w", cause, err)
	}
	return value, err
}
