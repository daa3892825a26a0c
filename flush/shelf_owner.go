package flush

import (
	"context"
	"slices"
	"time"
)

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

// pause makes the keeper wait for d after a failure. Resigning cuts that short,
// because the process is about to exit.
func (s *shelf) pause(ctx context.Context, d time.Duration) {
	const whenResigned = 100 * time.Millisecond
	s.mu.Lock()
	defer s.mu.Unlock()
	for start := time.Now(); ; s.changed.wait(&s.mu, ctx.Done(), start.Add(d)) {
		if s.owner == "" {
			d = min(d, whenResigned)
		}
		if ctx.Err() != nil || time.Since(start) >= d {
			return
		}
	}
}

// heldUntilLocked returns when other queues may take b, unless a heartbeat follows.
func (s *shelf) heldUntilLocked(b *blob) time.Time {
	until := b.key.expires
	for _, beat := range s.heartbeats {
		if beat.owner == b.key.owner {
			until = latest(until, beat.expires)
		}
	}
	return until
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
