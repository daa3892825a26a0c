package blobs

import (
	"cmp"
	"slices"
	"time"
)

const (
	parallelDeletes = 16

	// mergeAt is how many small blobs a queue holds before it merges some. When
	// other queues have many, it keeps fewer, so that all stay within maxBlobs.
	mergeAt        = 32
	mergeAtIfShort = 4

	// tidyInterval is how often the loop looks for chores that only time brings.
	tidyInterval = time.Second
	// The pauses after a failure double up to tidyInterval, or to this once the
	// queue has left, because the process is then about to exit.
	firstPause, longestLastPause = 20 * time.Millisecond, 100 * time.Millisecond
	// rewritePause follows a second failed rewrite in a row, which may be large.
	rewritePause = 10 * time.Second
)

// tidier makes the store agree with the keeper's list. Only its loop uses it.
type tidier struct {
	*Keeper
	failedRewrites int
	lastRewrite    time.Time
}

// tidyLoop makes no call while the queue has nothing in the store.
func (k *Keeper) tidyLoop() {
	t := tidier{Keeper: k}
	for pause := firstPause; k.life.Err() == nil; {
		changed, idle := k.collect()
		// A chore that fails does not stop the others: a full disk refuses the
		// heartbeat, and only the deletes can mend that.
		if err := cmp.Or(t.renew(), t.sweep(), t.rewrite(), t.sayFarewell()); err != nil && k.life.Err() == nil {
			k.report(err)
			k.pause(pause)
			pause = min(2*pause, tidyInterval)
			continue
		}
		pause = firstPause
		var tick <-chan time.Time
		if !idle {
			tick = time.After(tidyInterval)
		}
		select {
		case <-changed:
		case <-tick:
		case <-k.life.Done():
		}
	}
}

func (k *Keeper) pause(d time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	start := time.Now()
	k.awaitLocked(k.life, start.Add(min(d, longestLastPause)), func() bool { return false })
	k.awaitLocked(k.life, start.Add(d), func() bool { return k.leftLocked() })
}

// collect lets go of the blobs that the queue has finished with. One whose
// messages are all done is to be deleted. Once the queue has left, one with none
// done stays for the next queue. Those in between wait for their rewrite.
func (k *Keeper) collect() (changed <-chan struct{}, idle bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	before := len(k.blobs)
	k.blobs = slices.DeleteFunc(k.blobs, func(b *blob) bool {
		switch {
		case b.state == beingWritten || b.state == contested:
			return false
		case b.done == len(b.records):
			k.toDelete = append(k.toDelete, b.name)
			return true
		case b.state == writeFailed: // Once its messages are abandoned, a copy can only help.
			return k.stage == closed
		case !k.leftLocked() || b.done > 0:
			return false
		}
		k.otherBlobs++
		if until := k.heldUntilLocked(b); b.key.owner == k.owner && until.After(k.farewellDue) {
			k.farewellDue = until
		}
		return true
	})
	if len(k.blobs) < before {
		k.notifyLocked()
	}
	return k.nextChangeLocked(), k.emptyLocked()
}

// heldUntilLocked returns when other queues may take b, unless a heartbeat follows.
func (k *Keeper) heldUntilLocked(b *blob) time.Time {
	if n := len(k.heartbeats); n > 0 && k.heartbeats[n-1].expires.After(b.key.expires) {
		return k.heartbeats[n-1].expires
	}
	return b.key.expires
}

// renew puts a heartbeat, if one is due.
func (t *tidier) renew() error {
	t.mu.Lock()
	due := !t.leftLocked() && slices.ContainsFunc(t.blobs, func(b *blob) bool {
		return b.key.owner == t.owner && b.state != contested && time.Until(t.heldUntilLocked(b)) <= renewBefore
	})
	beats := slices.Clone(t.heartbeats)
	t.mu.Unlock()
	if !due {
		return nil
	}
	if len(beats) == 2 {
		if _, err := t.store.Delete(t.life, t.queue, beats[0].String()); err != nil {
			return err
		}
		beats = beats[1:]
	}
	// Should a failed put land all the same, it expires and any queue deletes it.
	beat := key{kind: heartbeatKey, owner: t.owner, expires: newExpiry()}
	if err := t.put(t.life, newBlob(beat, nil)); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.heartbeats = slices.Concat(beats, []key{beat})
	return nil
}

// sweep deletes some keys. Those that fail go to the end of the list.
func (t *tidier) sweep() error {
	t.mu.Lock()
	keys := slices.Clone(t.toDelete[:min(len(t.toDelete), parallelDeletes)])
	t.mu.Unlock()
	if len(keys) == 0 {
		return nil
	}
	err := each(keys, func(i int, name string) error {
		_, err := t.store.Delete(t.life, t.queue, name)
		if err == nil {
			keys[i] = ""
		}
		return err
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	t.toDelete = append(t.toDelete[len(keys):], slices.DeleteFunc(keys, func(name string) bool { return name == "" })...)
	t.notifyLocked()
	return err
}

// replacement is stored blobs, and the one that is to take their place.
type replacement struct {
	old       []*blob
	successor *blob
}

// rewrite replaces blobs by fewer or smaller ones. The new blob comes first, and
// the old ones are deleted only when the store has confirmed it.
func (t *tidier) rewrite() error {
	planned := t.planRewrites()
	if len(planned) == 0 {
		return nil
	}
	err := each(planned, func(_ int, r replacement) error {
		err := t.put(t.life, r.successor)
		t.mu.Lock()
		defer t.mu.Unlock()
		if err != nil {
			t.discardLocked(r.successor) // It may have landed all the same.
			return err
		}
		r.successor.state = stored
		r.successor.adopt()
		t.discardLocked(r.old...)
		return nil
	})
	if t.failedRewrites++; err == nil {
		t.failedRewrites = 0
	}
	t.lastRewrite = time.Now()
	return err
}

// planRewrites plans none while there are keys to delete, so that copies cannot
// pile up in a store that refuses to delete.
func (t *tidier) planRewrites() (planned []replacement) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.toDelete) > 0 || !t.leftLocked() && t.failedRewrites > 1 && time.Since(t.lastRewrite) < rewritePause {
		return nil
	}
	var runs [][]*blob
	for _, b := range t.blobs {
		if b.state == stored && b.done < len(b.records) && (b.worthTrimming() || t.leftLocked() && b.done > 0) {
			runs = append(runs, []*blob{b})
		}
	}
	small := t.countSmallLocked()
	if len(runs) == 0 && !t.leftLocked() && (small >= mergeAt || small >= mergeAtIfShort && t.otherBlobs >= maxBlobs/4) {
		runs = mergeable(t.blobs)
	}
	for _, old := range runs[:min(len(runs), parallelPuts)] {
		var records []*Record
		for _, b := range old {
			records = append(records, b.undone()...)
		}
		successor := newBlob(t.newKeyLocked(old[0].key.order), records)
		t.insertLocked(successor)
		planned = append(planned, replacement{old, successor})
	}
	return planned
}

func (k *Keeper) countSmallLocked() (n int) {
	for _, b := range k.blobs {
		if b.small() {
			n++
		}
	}
	return n
}

// sayFarewell drops the heartbeats once the queue holds no blob, and frees all the
// blobs that it has left behind with one put. While there are keys to delete it
// does nothing, or the next queue could take a blob that is about to go.
func (t *tidier) sayFarewell() error {
	t.mu.Lock()
	until := t.farewellDue
	if len(t.toDelete) > 0 || slices.ContainsFunc(t.blobs, func(b *blob) bool { return b.key.owner == t.owner }) {
		t.mu.Unlock()
		return nil
	}
	for _, beat := range t.heartbeats {
		t.toDelete = append(t.toDelete, beat.String())
		t.notifyLocked()
	}
	t.heartbeats = nil
	t.mu.Unlock()
	if until.IsZero() {
		return nil
	}
	if time.Now().Before(until) { // After that they are free anyway.
		if err := t.put(t.life, newBlob(key{kind: farewellKey, owner: t.owner, expires: until}, nil)); err != nil {
			return err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.farewellDue = time.Time{}
	t.notifyLocked()
	return nil
}
