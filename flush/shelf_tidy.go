package flush

import (
	"context"
	"slices"
	"time"
)

// crowded is how many blobs may wait to be merged or deleted before the saver
// slows down for the keeper.
const crowded = 4 * mergeAt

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
		case b.finished():
			if undone := len(b.undone()); undone > 0 && undone < len(b.records) {
				plan("", b)
			}
		case s.owner != "" && b.worthTrimming():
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

// letKeeperCatchUp waits briefly if blobs are made faster than they are merged.
func (s *shelf) letKeeperCatchUp(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	until := time.Now().Add(100 * time.Millisecond)
	for s.countSmallLocked()+len(s.litter) >= crowded && ctx.Err() == nil && time.Now().Before(until) {
		s.changed.wait(&s.mu, ctx.Done(), until)
	}
}
