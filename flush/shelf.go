package flush

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// maxSavedBytes bounds what one queue has in the store, as JSON.
	maxSavedBytes = 64 << 20
	// maxBlobs bounds the keys that all queues of one name have in the store.
	maxBlobs = 1000
)

var errLimit = errors.New("over the limit")

// shelf lists what a queue has in its store, under a lock of its own. It makes no
// call to the store. Methods with the suffix Locked need the lock.
//
// shelf_owner.go has the heartbeats and farewells, and shelf_tidy.go decides what
// the keeper deletes and rewrites.
type shelf struct {
	mu      sync.Mutex
	changed event

	owner string  // the name in new keys; empty once the queue has stopped delivering
	blobs []*blob // in the order of their keys
	// litter is keys to delete. Their messages are done, or safe under another key.
	litter      []string
	deletesFail bool

	// heartbeats has the last two. The older one stays for the sake of a listing
	// that runs while the newer one is put.
	heartbeats []blobKey
	// farewells has the owners whose blobs were left behind, and when those expire.
	farewells map[string]time.Time

	otherKeys   int // in the store, as far as known
	parkedBytes int
}

func newShelf() *shelf { return &shelf{owner: randomName(), farewells: map[string]time.Time{}} }

// room returns how many more bytes may be saved, or an error if no blob may be.
func (s *shelf) room() (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.otherKeys+len(s.blobs)+len(s.litter) >= maxBlobs {
		return 0, fmt.Errorf("the store would be %w of %d blobs for one queue name", errLimit, maxBlobs)
	}
	return maxSavedBytes - s.parkedBytes - s.sizeLocked(), nil
}

func (s *shelf) sizeLocked() (size int) {
	for _, b := range s.blobs {
		size += b.size
	}
	return size
}

// add returns a new blob, which the caller is about to write.
func (s *shelf) add(order int64, records []*record) *blob {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := newBlob(newKey(order, s.owner), records)
	s.insertLocked(b)
	return b
}

// addCopy is add for a claim. It returns nil once the queue has resigned, since
// nobody would wait for the claim to end.
func (s *shelf) addCopy(order int64, records []*record) *blob {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owner == "" {
		return nil
	}
	b := newBlob(newKey(order, s.owner), records)
	b.state = contested
	s.insertLocked(b)
	return b
}

func (s *shelf) insertLocked(b *blob) {
	i, _ := slices.BinarySearchFunc(s.blobs, b.key.order+1, func(b *blob, order int64) int { return cmp.Compare(b.key.order, order) })
	s.blobs = slices.Insert(s.blobs, i, b)
}

func (s *shelf) setState(b *blob, state blobState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b.state = state
	s.changed.fire()
}

// takeFailed returns the blobs to write again.
func (s *shelf) takeFailed() (failed []*blob) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.blobs {
		if b.state == writeFailed && !b.finished() {
			b.state = beingWritten
			failed = append(failed, b)
		}
	}
	return failed
}

// discard has blobs deleted. With a successor, which the store has confirmed,
// that takes their place.
func (s *shelf) discard(successor *blob, blobs ...*blob) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blobs = slices.DeleteFunc(s.blobs, func(b *blob) bool { return slices.Contains(blobs, b) })
	for _, b := range blobs {
		s.litter = append(s.litter, b.key.String())
	}
	if successor != nil {
		successor.state = stored
		s.insertLocked(successor)
	}
	s.changed.fire()
}

func (s *shelf) discardKeys(keys ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.litter = append(s.litter, keys...)
	s.changed.fire()
}

// othersKeys returns the keys of a listing, less this queue's blobs and litter.
func (s *shelf) othersKeys(listing []string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := map[string]bool{}
	for _, b := range s.blobs {
		own[b.key.String()] = true
	}
	for _, key := range s.litter {
		own[key] = true
	}
	others := slices.DeleteFunc(slices.Clone(listing), func(key string) bool {
		k := parseKey(key)
		return own[key] || k.kind == messagesKey && k.owner != "" && k.owner == s.owner
	})
	s.otherKeys = len(others)
	return others
}

// mayClaim reports whether the queue can take on more blobs. Half of its limit
// is left to its own messages.
func (s *shelf) mayClaim() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.deletesFail && s.sizeLocked() < maxSavedBytes/2
}

func (s *shelf) nextChange() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed.next()
}

func (s *shelf) emptyLocked() bool {
	return len(s.blobs)+len(s.litter)+len(s.heartbeats)+len(s.farewells) == 0
}

// awaitEmpty reports whether the shelf was empty before ctx ended or it was time.
func (s *shelf) awaitEmpty(ctx context.Context, until time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.emptyLocked() && ctx.Err() == nil && time.Now().Before(until) {
		s.changed.wait(&s.mu, ctx.Done(), until)
	}
	return s.emptyLocked()
}

// wakeKeeper is for a change in the fate of records that the ledger never had.
func (s *shelf) wakeKeeper() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed.fire()
}
