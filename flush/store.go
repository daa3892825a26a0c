package flush

import "context"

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
	Delete(ctx context.Context, queue, key string) error
}
