// Package blobs keeps a queue's messages in a store, as bytes. It knows nothing
// of their type, or of their delivery.
//
// One rule makes a kill at any step safe: a blob is deleted only when each of its
// messages is done, or confirmed under another key.
//
//	Save   Put a new blob under the queue's own name.
//	Hold   Put a heartbeat every 8 s. The blobs are not rewritten.
//	Claim  Put a copy under the queue's own name, then delete the original. The
//	       queue whose delete succeeds keeps its copy.
//	Merge  When small blobs have piled up, put their messages as one, then delete them.
//	Trim   Put what is not done as a new blob, then delete the old one.
//	Leave  Trim, and put one farewell. If that fails, the blobs come free when they expire.
//
// Saving (save.go) and claiming (claim.go) only add blobs. One loop (tidy.go)
// replaces and deletes them.
package blobs

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/guard"
)

// The limits on what is saved.
const (
	// MaxMessageBytes bounds one record, which must fit a Secret.
	MaxMessageBytes = 900 << 10
	// MaxBytes bounds what one queue saves under one name.
	MaxBytes = 64 << 20
	// maxBlobs bounds the blobs of all queues of one name.
	maxBlobs = 1000
)

// Store is a flush.Store whose calls always return soon.
type Store interface {
	Put(ctx context.Context, queue, key string, blob []byte) error
	List(ctx context.Context, queue string) ([]string, error)
	Get(ctx context.Context, queue, key string) (blob []byte, found bool, err error)
	// Delete reports whether this call was the one that removed the blob.
	Delete(ctx context.Context, queue, key string) (won bool, err error)
}

// Keeper owns the blobs of one queue. Methods with the suffix Locked need its
// lock, which is never held during a call to the store.
type Keeper struct {
	store  Store
	queue  string
	owner  string
	report func(error) // It gets the failures that no caller does.
	life   context.Context

	mu       sync.Mutex
	changed  chan struct{} // It is nil while nobody waits.
	blobs    []*blob       // They are in the order of their keys.
	toDelete []string      // The messages of these keys are done, or safe under another key.
	// heartbeats has the last two. The older one stays for the sake of a listing
	// that runs while the newer one is put.
	heartbeats  []key
	stage       stage
	farewellDue time.Time // Blobs that were left behind are held until then. It is zero if none are.

	lastOrder     int64
	otherBlobs    int // So many more are in the store, as far as is known.
	rejectedBytes int // Only Reject uses this.
	hasWritten    bool
}

// stage is how far the queue has come toward its end.
type stage int

const (
	holding stage = iota
	left          // The queue delivers no more, so new blobs are free.
	closed        // It saves no more either.
)

func (k *Keeper) leftLocked() bool { return k.stage >= left }

// Start returns a keeper that works until life ends.
func Start(life context.Context, store Store, queue string, report func(error)) *Keeper {
	k := &Keeper{store: store, queue: queue, owner: RandomName(), report: report, life: life}
	go func() {
		guard.Detach()
		k.tidyLoop()
	}()
	return k
}

// Done says that the store need not keep the records any more.
func (k *Keeper) Done(records ...*Record) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, r := range records {
		if r.blob != nil && !r.done {
			r.blob.done++
			k.notifyLocked()
		}
		r.done = true
	}
}

// Leave frees the blobs for another queue. It follows the last call of Done.
func (k *Keeper) Leave() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stage < left {
		k.stage = left
		k.notifyLocked()
	}
}

// HandOver follows the last call of Save. It reports whether, before ctx ended, the store held
// just what the queue has left behind. What is not done is not lost: the blobs come
// free when they expire, perhaps with messages that were delivered.
func (k *Keeper) HandOver(ctx context.Context) bool {
	// A store that has never taken a write probably holds nothing.
	const wait, waitIfUnused = 10 * time.Second, 2 * time.Second
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stage = closed
	k.notifyLocked()
	start := time.Now()
	return k.awaitLocked(ctx, start.Add(waitIfUnused), k.emptyLocked) ||
		k.hasWritten && k.awaitLocked(ctx, start.Add(wait), k.emptyLocked)
}

func (k *Keeper) emptyLocked() bool {
	return len(k.blobs)+len(k.toDelete)+len(k.heartbeats) == 0 && k.farewellDue.IsZero()
}

// awaitLocked reports whether a condition held before ctx ended or it was time.
func (k *Keeper) awaitLocked(ctx context.Context, until time.Time, holds func() bool) bool {
	for !holds() && ctx.Err() == nil && time.Now().Before(until) {
		changed := k.nextChangeLocked()
		k.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		case <-time.After(max(time.Until(until), time.Nanosecond)):
		}
		k.mu.Lock()
	}
	return holds()
}

func (k *Keeper) nextChangeLocked() <-chan struct{} {
	if k.changed == nil {
		k.changed = make(chan struct{})
	}
	return k.changed
}

func (k *Keeper) notifyLocked() {
	if k.changed != nil {
		close(k.changed)
		k.changed = nil
	}
}

// newKeyLocked returns a key that the queue holds, or a free one once it has left.
func (k *Keeper) newKeyLocked(order int64) key {
	if k.leftLocked() {
		return newKey(order, "")
	}
	return newKey(order, k.owner)
}

func (k *Keeper) insertLocked(b *blob) {
	i, _ := slices.BinarySearchFunc(k.blobs, b.key.order+1, func(b *blob, order int64) int { return cmp.Compare(b.key.order, order) })
	k.blobs = slices.Insert(k.blobs, i, b)
}

// discardLocked has blobs deleted.
func (k *Keeper) discardLocked(blobs ...*blob) {
	k.blobs = slices.DeleteFunc(k.blobs, func(b *blob) bool { return slices.Contains(blobs, b) })
	for _, b := range blobs {
		k.toDelete = append(k.toDelete, b.name)
	}
	k.notifyLocked()
}

func (k *Keeper) put(ctx context.Context, b *blob) error {
	err := k.store.Put(ctx, k.queue, b.name, encode(b.records))
	k.mu.Lock()
	defer k.mu.Unlock()
	k.hasWritten = k.hasWritten || err == nil
	return err
}

// each calls f for all values at once, and returns the first error.
func each[V any](values []V, f func(i int, v V) error) error {
	errs := make([]error, len(values))
	var calls sync.WaitGroup
	for i, v := range values {
		calls.Go(func() { errs[i] = f(i, v) })
	}
	calls.Wait()
	return cmp.Or(errs...)
}
