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

	// crowded is how many blobs may wait to be merged or deleted before the saver
	// slows down for the keeper.
	crowded = 4 * mergeAt
)

var errLimit = errors.New("over the limit")

// shelf lists what a queue has in its store, under a lock of its own. It makes no
// call to the store. Methods with the suffix Locked need the lock.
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

// resign makes the queue write free blobs from now on. The keeper then hands
// over the blobs that it has owned.
func (s *shelf) resign() { s.setOwner("") }

// reopen undoes resign for a queue that lives on, under a new name.
func (s *shelf) reopen() { s.setOwner(randomName()) }

func (s *shelf) setOwner(owner string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.owner = owner; owner != "" {
		s.parkedBytes = 0
	}
	s.changed.fire()
}

func (s *shelf) resigned() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.owner == ""
}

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

// collect lets go of the blobs that have no pending message. One whose messages
// are all done becomes litter, and one with none done is left to the next queue.
// Those in between stay until the keeper has rewritten them.
func (s *shelf) collect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blobs = slices.DeleteFunc(s.blobs, func(b *blob) bool {
		if b.state != stored && b.state != writeFailed || !b.finished() {
			return false
		}
		switch undone := len(b.undone()); {
		case undone == 0:
			s.litter = append(s.litter, b.key.String())
		case b.state == writeFailed: // its messages were abandoned, and a copy can only help
		case undone == len(b.records):
			s.otherKeys++
			s.parkedBytes += b.size
			if owner := b.key.owner; owner != "" {
				s.farewells[owner] = latest(s.farewells[owner], s.heldUntilLocked(b))
			}
		default:
			return false
		}
		s.changed.fire()
		return true
	})
}

func (s *shelf) heldUntilLocked(b *blob) time.Time {
	until := b.key.expires
	for _, beat := range s.heartbeats {
		if beat.owner == b.key.owner {
			until = latest(until, beat.expires)
		}
	}
	return until
}

// rewrite is stored blobs, and the one that is to replace them.
type rewrite struct {
	old       []*blob
	successor *blob
}

// rewrites returns the blobs to write again: small ones to merge, and those that
// hold many delivered messages. While there is litter it returns none, so that
// copies cannot pile up in a store that refuses to delete.
func (s *shelf) rewrites() (all []rewrite) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.litter) > 0 {
		return nil
	}
	plan := func(owner string, old ...*blob) {
		var records []*record
		for _, b := range old {
			records = append(records, b.undone()...)
		}
		all = append(all, rewrite{old, newBlob(newKey(old[0].key.order, owner), records)})
	}
	for _, b := range s.blobs {
		switch {
		case b.state != stored:
		case b.finished() && len(b.undone()) < len(b.records) && len(b.undone()) > 0:
			plan("", b)
		case !b.finished() && s.owner != "" && 2*b.settled >= len(b.records) && time.Since(b.made) >= trimAfter:
			plan(s.owner, b)
		}
	}
	if len(all) == 0 && s.owner != "" && s.countSmallLocked() >= mergeAt {
		for _, run := range mergeable(s.blobs) {
			plan(s.owner, run...)
		}
	}
	return all
}

func (s *shelf) countSmallLocked() (n int) {
	for _, b := range s.blobs {
		if b.small() {
			n++
		}
	}
	return n
}

// nextLitter returns the first keys to delete. They stay on the shelf until swept.
func (s *shelf) nextLitter() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.litter[:min(len(s.litter), parallelDeletes)])
}

// swept takes off the keys that nextLitter returned. Those that could not be
// deleted go to the end.
func (s *shelf) swept(tried int, failed []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.litter, s.deletesFail = append(s.litter[tried:], failed...), len(failed) > 0
	s.changed.fire()
}

// nextHeartbeat returns the heartbeat that is needed next, and when, or never. It
// also returns the one to delete first, if there are two already.
func (s *shelf) nextHeartbeat() (beat blobKey, due time.Time, superseded []blobKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.blobs {
		if s.owner != "" && b.key.owner == s.owner && b.state != contested {
			due = earliest(due, s.heldUntilLocked(b).Add(-renewBefore))
		}
	}
	beat = blobKey{kind: heartbeatKey, owner: s.owner, expires: newExpiry()}
	return beat, due, slices.Clone(s.heartbeats[:max(len(s.heartbeats)-1, 0)])
}

// renewed notes a heartbeat that the store has confirmed.
func (s *shelf) renewed(beat blobKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heartbeats = append(s.heartbeats[max(len(s.heartbeats)-1, 0):], beat)
}

// retire drops the heartbeats of owners that have no blob any more, and returns
// the farewells to put for them. While there is litter it does nothing, or the
// next queue could take a blob that is about to be deleted.
func (s *shelf) retire() (farewells []blobKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.litter) > 0 {
		return nil
	}
	hasBlobs := func(owner string) bool {
		return slices.ContainsFunc(s.blobs, func(b *blob) bool { return b.key.owner == owner })
	}
	s.heartbeats = slices.DeleteFunc(s.heartbeats, func(beat blobKey) bool {
		if hasBlobs(beat.owner) {
			return false
		}
		s.litter = append(s.litter, beat.String())
		s.changed.fire()
		return true
	})
	for owner, expires := range s.farewells {
		if owner != s.owner && !hasBlobs(owner) {
			farewells = append(farewells, blobKey{kind: farewellKey, owner: owner, expires: expires})
		}
	}
	return farewells
}

func (s *shelf) saidFarewell(owner string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.farewells, owner)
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

// letKeeperCatchUp waits briefly if blobs are made faster than they are merged.
func (s *shelf) letKeeperCatchUp(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	until := time.Now().Add(100 * time.Millisecond)
	for s.countSmallLocked()+len(s.litter) >= crowded && ctx.Err() == nil && time.Now().Before(until) {
		s.changed.wait(&s.mu, ctx.Done(), until)
	}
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
