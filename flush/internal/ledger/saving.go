package ledger

import (
	"context"
	"slices"
	"time"
)

// Sync waits until each message so far is saved or has left. It returns the error
// of a save that fails meanwhile.
func (l *Ledger[P]) Sync(ctx context.Context) error { return l.await(ctx, &l.unsaved) }

// Unsaved returns the oldest messages that are only in memory, up to about so many bytes.
func (l *Ledger[P]) Unsaved(bytes int) (messages []*Message[P]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for m := range l.unsaved.oldestFirst() {
		messages = append(messages, m)
		if bytes -= m.StoredSize; bytes <= 0 {
			break
		}
	}
	return messages
}

// Saved notes that the store has confirmed the messages, and why it has not
// confirmed the others, if there were any.
func (l *Ledger[P]) Saved(messages []*Message[P], err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range messages {
		if m.state == finished || m.state != settled && l.shutdown.Stage == Stopped {
			l.settle(m, &l.counts.Parked)
		}
		l.unsaved.remove(m)
	}
	if err != nil {
		l.unsaved.fail(err)
	}
	l.notify()
}

// GivenUp returns the messages to move to the rejected ones. The caller must pass
// them all to [Ledger.Moved].
func (l *Ledger[P]) GivenUp() []*Message[P] {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.givenUp)
}

// Moved rejects the messages that were moved, and keeps the others.
func (l *Ledger[P]) Moved(moved, others []*Message[P], now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range moved {
		if m.state == givenUp {
			l.settle(m, &l.counts.Rejected)
		}
	}
	for _, m := range others {
		if m.state == givenUp {
			l.retryLater(m, now)
		}
	}
	l.givenUp = slices.DeleteFunc(l.givenUp, func(m *Message[P]) bool { return m.state != givenUp })
	l.notify()
}

// HasRoom reports whether a small message from the store would fit.
func (l *Ledger[P]) HasRoom() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hasRoom(Entry[P]{})
}

// Admit accepts the first of these messages from the store, as far as there is
// room, and returns their number. start is as for [Ledger.Add].
func (l *Ledger[P]) Admit(entries []Entry[P], now time.Time) (n int, start bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; n < len(entries) && l.hasRoom(entries[n]); n++ {
		l.pickedUp++
		start = l.accept(&Message[P]{Entry: entries[n], accepted: now, pickedUp: true}) || start
	}
	return n, start
}

// hasRoom leaves half of each limit to Send.
func (l *Ledger[P]) hasRoom(e Entry[P]) bool {
	if l.shutdown.Stage >= Stopping {
		return false
	}
	if l.counts.Pending == 0 || l.counts.Pending < int64(l.cfg.Capacity) && l.pickedUp < l.cfg.Capacity/2 &&
		l.bytes+e.Size <= l.cfg.MaxBytes/2 && l.storedBytes+e.StoredSize <= l.cfg.MaxStoredBytes/2 {
		return true
	}
	// If every message here has failed, good ones may be shut out in the store.
	l.crowded = l.crowded || l.delivery.stall.tried >= l.delivery.line.len
	return false
}
