package blobs

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	parallelPuts = 4
	// SaveBytes is about how much one call of Save should get.
	SaveBytes = parallelPuts * blobBytes

	// crowded is how many blobs may wait to be merged or deleted before Save slows down.
	crowded = 4 * mergeAt
)

// ErrTooManyBlobs says that the queues of one name have reached their limit.
var ErrTooManyBlobs = fmt.Errorf("the store would be over the limit of %d blobs for one queue name", maxBlobs)

// Save writes records, the first of which was sent at the given time. It reports
// for each whether it is now safe, and why any is not. Calls must not overlap.
func (k *Keeper) Save(ctx context.Context, sent time.Time, records []*Record) (safe []bool, err error) {
	toWrite, limitErr := k.prepare(ctx, sent, records)
	err = each(toWrite, func(_ int, b *blob) error {
		err := k.put(ctx, b)
		k.mu.Lock()
		defer k.mu.Unlock()
		if b.state = stored; err != nil {
			b.state = writeFailed
		}
		k.notifyLocked()
		return err
	})
	if err == nil {
		err = limitErr
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	safe = make([]bool, len(records))
	for i, r := range records {
		safe[i] = r.done || r.blob != nil && r.blob.state == stored
	}
	return safe, err
}

// prepare returns the blobs to write for the records.
func (k *Keeper) prepare(ctx context.Context, sent time.Time, records []*Record) (toWrite []*blob, _ error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// A blob whose put has failed may be in the store all the same, so it is put
	// again under the same key. Nothing else is written until that has worked.
	for _, r := range records {
		if b := r.blob; b != nil && b.state == writeFailed && !r.done {
			b.state = beingWritten
			return []*blob{b}, nil
		}
	}
	k.awaitLocked(ctx, time.Now().Add(100*time.Millisecond), func() bool { return k.countSmallLocked()+len(k.toDelete) < crowded })
	for rest := slices.DeleteFunc(slices.Clone(records), func(r *Record) bool { return r.blob != nil || r.done }); len(rest) > 0; {
		if k.fullLocked() {
			return toWrite, ErrTooManyBlobs
		}
		n := firstBlobful(rest)
		k.lastOrder = max(k.lastOrder+1, sent.UnixNano())
		b := newBlob(k.newKeyLocked(k.lastOrder), rest[:n:n])
		b.adopt()
		k.insertLocked(b)
		toWrite, rest = append(toWrite, b), rest[n:]
	}
	return toWrite, nil
}

// Full reports whether Save would return [ErrTooManyBlobs].
func (k *Keeper) Full() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.fullLocked()
}

func (k *Keeper) fullLocked() bool { return k.otherBlobs+len(k.blobs)+len(k.toDelete) >= maxBlobs }

// Reject writes records to free blobs under the queue name NAME/rejected, and
// returns how many of them are there now. Those are done. Calls must not overlap.
func (k *Keeper) Reject(ctx context.Context, records []*Record) (moved int, err error) {
	queue := k.queue + "/rejected"
	keys, err := k.store.List(ctx, queue)
	if err == nil && len(keys) == 0 { // They have been replayed.
		k.rejectedBytes = 0
	}
	for count := len(keys); err == nil && moved < len(records); count++ {
		some := records[moved:][:firstBlobful(records[moved:])]
		switch {
		case count >= maxBlobs:
			return moved, ErrTooManyBlobs
		case k.rejectedBytes+sizeOf(some) > MaxBytes:
			return moved, fmt.Errorf("the rejected messages would be over the limit of %d MiB", MaxBytes>>20)
		}
		if err = k.store.Put(ctx, queue, newKey(time.Now().UnixNano()+int64(moved), "").String(), encode(some)); err == nil {
			k.Done(some...)
			k.rejectedBytes += sizeOf(some)
			moved += len(some)
		}
	}
	return moved, err
}
