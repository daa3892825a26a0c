package flush

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

const (
	// headStart is how long Sync lets a destination that seems well take the
	// messages, before it writes them to the store.
	headStart = 25 * time.Millisecond

	// maxGathering is the longest that a round waits for callers of Sync to come
	// back. It is never more than half the time of a write.
	maxGathering = 5 * time.Millisecond

	// From the signal on, a message is saved once it has been pending this long.
	// The second value is for a shutdown that SIGKILL may end after 2 s.
	saveAfterSignal = 500 * time.Millisecond
	saveBeforeKill  = 200 * time.Millisecond

	// A save that has failed is repeated after these pauses, or when Sync asks.
	saveRetry        = time.Second
	hurriedSaveRetry = 200 * time.Millisecond
)

// saving is the part of the ledger that concerns the way into the store. The
// saver works in rounds, and each round takes every unsaved message.
type saving struct {
	signalDelay time.Duration // zero until the signal

	askedUpTo int64 // Sync waits for the messages up to this sequence number
	callers   callers
	asked     event // the time of the next round may have changed
	takenUpTo int64 // no message up to this sequence number is in the state unsaved
	safeUpTo  int64 // each message up to this one is saved, unsavable or settled
	unsavable map[int64]error

	cancel     context.CancelCauseFunc // of the round in progress, or nil
	progressAt time.Time               // when that began, or last saved something
	rounds     int64                   // how many have ended
	err        error                   // of the last one
	endedAt    time.Time

	writeTime time.Duration // of the latest write that the store confirmed
}

// sync is Queue.Sync for a queue with a store.
func (l *ledger[T]) sync(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &l.saving.callers
	c.enter()
	defer c.leave()
	if c.arrived == c.most { // the round may have been waiting for this caller
		l.saving.asked.fire()
	}
	last := l.stats.Accepted
	err := l.awaitSavedLocked(ctx, last)
	for seq, cause := range l.saving.unsavable {
		if err == nil && seq <= last {
			err = cause
		}
	}
	if err != nil {
		return fmt.Errorf("saving the messages of queue %q: %w", l.name, err)
	}
	// Every loss counts, since the caller's message may have been abandoned just before the call.
	return l.lossLocked()
}

// awaitSaved waits until each message up to last is saved, unsavable or settled.
// It returns the error of the first round that fails meanwhile.
func (l *ledger[T]) awaitSaved(ctx context.Context, last int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.awaitSavedLocked(ctx, last)
}

func (l *ledger[T]) awaitSavedLocked(ctx context.Context, last int64) error {
	s := &l.saving
	for rounds := s.rounds; ; l.changed.wait(&l.mu, ctx.Done(), never) {
		switch e := l.firstUnsafeLocked(); {
		case e == nil || e.seq > last:
			return nil
		case s.rounds > rounds && s.err != nil:
			return s.err
		case ctx.Err() != nil:
			return ctx.Err()
		case s.askedUpTo < last:
			s.askedUpTo = last
			s.asked.fire()
		}
	}
}

// firstUnsafeLocked returns the oldest message that a save could still make safe.
func (l *ledger[T]) firstUnsafeLocked() *entry[T] {
	return l.pending.first(&l.saving.safeUpTo, func(e *entry[T]) bool { return e.record == nil || e.record.saving < saved })
}

func isUnsaved[T any](e *entry[T]) bool { return e.record == nil || e.record.saving == unsaved }

// startSave waits until a round is due, and returns its context. It returns nil
// once life has ended.
func (l *ledger[T]) startSave(life context.Context) (ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.saving
	for life.Err() == nil {
		now, due := time.Now(), l.saveDueLocked()
		if !due.IsZero() && !now.Before(due) {
			ctx, s.cancel = context.WithCancelCause(life)
			s.askedUpTo, s.progressAt = 0, now
			s.callers.startRound()
			return ctx
		}
		var arrival <-chan struct{}
		if due.IsZero() && l.saveDelayLocked() > 0 {
			arrival = l.arrived.next()
		}
		s.asked.wait(&l.mu, arrival, due)
	}
	return nil
}

// saveDueLocked returns when the next round is due, or never.
func (l *ledger[T]) saveDueLocked() time.Time {
	s := &l.saving
	if l.firstUnsafeLocked() == nil {
		return never
	}
	// After a failure there are blobs to write again, even if no message is new.
	e := l.pending.first(&s.takenUpTo, isUnsaved)
	if s.err != nil {
		e = l.firstUnsafeLocked()
	}
	if e == nil {
		return never
	}
	if e.seq <= s.askedUpTo {
		return l.syncDueLocked()
	}
	delay := l.saveDelayLocked()
	if delay == 0 {
		return never
	}
	due := l.acceptedAt(e).Add(delay)
	switch {
	case s.err == nil:
		return due
	case s.signalDelay > 0:
		return latest(due, s.endedAt.Add(hurriedSaveRetry))
	default:
		return latest(due, s.endedAt.Add(saveRetry))
	}
}

// syncDueLocked returns when a round that somebody waits for is due.
func (l *ledger[T]) syncDueLocked() time.Time {
	s, due := &l.saving, l.epoch
	if l.state&delivering == 0 {
		return due
	}
	if l.delivery.lastErr == nil {
		due = l.acceptedAt(l.oldestLocked()).Add(headStart)
	}
	if !s.callers.allBack() {
		due = latest(due, s.endedAt.Add(min(s.writeTime/2, maxGathering)))
	}
	return due
}

// saveDelayLocked returns how long a message may be pending before it is saved in
// the background, or zero if that does not happen.
func (l *ledger[T]) saveDelayLocked() time.Duration {
	delay := l.saving.signalDelay
	if delay == saveAfterSignal && l.state&delivering == 0 {
		delay = 0 // parking sets the pace
	}
	if after := l.opts.SyncAfter; after > 0 && (delay == 0 || after < delay) {
		return after
	}
	return delay
}

// saveSoon starts the saving that follows the signal.
func (l *ledger[T]) saveSoon(atOnce bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.saving
	if atOnce {
		s.signalDelay = saveBeforeKill
	}
	s.signalDelay = cmp.Or(s.signalDelay, saveAfterSignal)
	s.asked.fire()
}

// endSave notes the result of a round. cutOff says that its context had ended.
func (l *ledger[T]) endSave(err error, cutOff bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.saving
	if !cutOff || err == nil || s.err == nil { // a deadline must not hide the store's own answer
		s.err = err
	}
	s.cancel(nil)
	s.cancel, s.endedAt = nil, time.Now()
	s.rounds++
	l.changed.fire()
}

// wakeSaver makes startSave look at its context again.
func (l *ledger[T]) wakeSaver() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.saving.asked.fire()
}

// takeUnsaved gives the saver a copy of each unsaved entry, with a record. The
// messages stay pending, and workers go on delivering them.
func (l *ledger[T]) takeUnsaved() (copies []entry[T], _ stamp[T]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	copies = make([]entry[T], 0, min(l.pending.last-l.saving.takenUpTo, l.stats.Pending))
	for e := range l.pending.after(l.saving.takenUpTo) {
		if !isUnsaved(e) {
			continue
		}
		if e.record == nil {
			e.record = &record{}
		}
		e.record.saving = beingSaved
		copies = append(copies, *e)
	}
	l.saving.takenUpTo = l.pending.last
	return copies, l.stamp
}

// putBack leaves messages that the saver had taken to a later round.
func (l *ledger[T]) putBack(copies ...entry[T]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.saving
	for _, e := range copies {
		e.record.saving = unsaved
		delete(s.unsavable, e.seq)
		s.takenUpTo, s.safeUpTo = min(s.takenUpTo, e.seq-1), min(s.safeUpTo, e.seq-1)
	}
	s.asked.fire()
	l.changed.fire() // whoever waits for them asks again
}

// markUnsavable notes why a message that the saver had taken cannot be saved.
func (l *ledger[T]) markUnsavable(e entry[T], cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.record.fate() != stillPending {
		return
	}
	if l.saving.unsavable == nil {
		l.saving.unsavable = map[int64]error{}
	}
	e.record.saving, l.saving.unsavable[e.seq] = unsavable, cause
	l.changed.fire()
}

// markSaved notes that the store has confirmed the records.
func (l *ledger[T]) markSaved(records []*record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range records {
		r.saving = saved
	}
	l.saving.progressAt = time.Now()
	l.changed.fire()
}

func (l *ledger[T]) noteWriteTime(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.saving.writeTime = d
}

// storedItem is a message that was read from the store.
type storedItem[T any] struct {
	value  T
	record *record
}

// admit accepts messages from the store as room comes free. It returns those
// that are left when ctx ends or the shutdown begins.
func (l *ledger[T]) admit(ctx context.Context, items []storedItem[T]) []storedItem[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; len(items) > 0; items = items[1:] {
		item, size := items[0], 0
		if l.opts.MaxBytes > 0 {
			size = len(item.record.encoded)
		}
		if !l.awaitRoomLocked(ctx, size) {
			break
		}
		item.record.saving = saved
		l.acceptLocked(item.value, size, fromStore).record = item.record
		l.pickedUp++
	}
	return items
}

// awaitRoom waits until a message from the store would fit. It reports false if
// ctx ends or the shutdown begins first.
func (l *ledger[T]) awaitRoom(ctx context.Context) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.awaitRoomLocked(ctx, 0)
}

func (l *ledger[T]) awaitRoomLocked(ctx context.Context, size int) bool {
	for ctx.Err() == nil && !l.shutdown.begun() {
		// Half of the queue is left to Send.
		if l.stats.Pending == 0 || l.pickedUp < l.opts.Capacity/2 && l.fitsLocked(size+l.opts.MaxBytes/2) {
			return true
		}
		l.changed.wait(&l.mu, ctx.Done(), never)
	}
	return false
}
