package flush

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Store keeps a queue's undelivered messages as opaque blobs, until that queue or
// another of the same name has delivered them. Several goroutines and processes
// use one store at once. Package storetest checks an implementation.
//
// A queue name is any non-empty string. A key is 1 to 100 characters out of
// a-z, 0-9 and '-', and starts and ends with a letter or digit. A blob is at
// most 1,000,000 bytes.
type Store interface {
	// Put stores a blob durably and atomically: no reader sees a part of it.
	// A key is only ever put with the same bytes, and a repeat succeeds.
	Put(ctx context.Context, queue, key string, blob []byte) error
	// List returns the queue's keys in any order. It is called every few
	// seconds, so it should not read the blobs.
	List(ctx context.Context, queue string) ([]string, error)
	// Get returns a blob, or [ErrNotFound].
	Get(ctx context.Context, queue, key string) ([]byte, error)
	// Delete removes a blob. Of several callers only one gets nil; the others
	// get [ErrNotFound].
	//
	// Its client must not retry. If the first try worked and its answer was lost,
	// the second finds nothing. The queue would take that ErrNotFound to mean that
	// another queue has the messages, and delete the only copy. When in doubt,
	// return any other error.
	Delete(ctx context.Context, queue, key string) error
}

const storeTimeout = 10 * time.Second

// storeClient calls a [Store]. Each call has a time limit, and returns even if
// the store panics or ignores its context.
type storeClient struct{ store Store }

func (c storeClient) Put(ctx context.Context, queue, key string, blob []byte) error {
	_, err := callStore(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.store.Put(ctx, queue, key, blob) })
	return err
}

func (c storeClient) List(ctx context.Context, queue string) ([]string, error) {
	return callStore(ctx, func(ctx context.Context) ([]string, error) { return c.store.List(ctx, queue) })
}

func (c storeClient) Get(ctx context.Context, queue, key string) (blob []byte, found bool, err error) {
	blob, err = callStore(ctx, func(ctx context.Context) ([]byte, error) { return c.store.Get(ctx, queue, key) })
	if errors.Is(err, ErrNotFound) {
		return nil, false, nil
	}
	return blob, err == nil, err
}

func (c storeClient) Delete(ctx context.Context, queue, key string) (won bool, err error) {
	_, err = callStore(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, c.store.Delete(ctx, queue, key) })
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

func callStore[R any](ctx context.Context, f func(context.Context) (R, error)) (value R, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err = ctx.Err(); err == nil {
		value, _, err = callGuarded(ctx, func() (R, error) { return f(ctx) })
	}
	if cause := context.Cause(ctx); err != nil && cause != nil && !errors.Is(err, cause) {
		err = fmt.Errorf("%w: %w", cause, err)
	}
	return value, err
}
