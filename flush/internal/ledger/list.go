package ledger

import (
	"iter"
	"slices"
)

// listID says which of a message's links a list uses.
type listID int

const (
	pendingList listID = iota
	unflushedList
	unsavedList
	lineList
	lists
)

type link[P any] struct {
	previous, next *Message[P]
	listed         bool
}

// list is messages in the order in which they were accepted. Any of them can
// leave it at no cost, and callers can wait until those so far have left.
type list[P any] struct {
	id          listID
	front, back *Message[P]
	len         int
	waiters     []*waiter // They are in the order in which they came.
}

// waiter waits until no message up to a sequence number is on a list.
type waiter struct {
	upTo int64
	err  error
	done chan struct{}
}

func (l *list[P]) has(m *Message[P]) bool { return m.links[l.id].listed }

// push adds the message that was accepted last.
func (l *list[P]) push(m *Message[P]) {
	m.links[l.id] = link[P]{previous: l.back, listed: true}
	if l.back == nil {
		l.front = m
	} else {
		l.back.links[l.id].next = m
	}
	l.back = m
	l.len++
}

// remove does nothing if the message is not on the list.
func (l *list[P]) remove(m *Message[P]) {
	at := m.links[l.id]
	if !at.listed {
		return
	}
	if at.previous == nil {
		l.front = at.next
	} else {
		at.previous.links[l.id].next = at.next
	}
	if at.next == nil {
		l.back = at.previous
	} else {
		at.next.links[l.id].previous = at.previous
	}
	m.links[l.id] = link[P]{}
	l.len--
	l.release()
}

// oldestFirst yields the messages. The loop may remove the one that it is given.
func (l *list[P]) oldestFirst() iter.Seq[*Message[P]] {
	return func(yield func(*Message[P]) bool) {
		for m := l.front; m != nil; {
			next := m.links[l.id].next
			if !yield(m) {
				return
			}
			m = next
		}
	}
}

func (l *list[P]) newestFirst() iter.Seq[*Message[P]] {
	return func(yield func(*Message[P]) bool) {
		for m := l.back; m != nil && yield(m); {
			m = m.links[l.id].previous
		}
	}
}

func (l *list[P]) addWaiter() *waiter {
	w := &waiter{done: make(chan struct{})}
	if l.back != nil {
		w.upTo = l.back.seq
	}
	l.waiters = append(l.waiters, w)
	l.release()
	return w
}

// removeWaiter reports whether w was still waiting.
func (l *list[P]) removeWaiter(w *waiter) bool {
	select {
	case <-w.done:
		return false
	default:
		l.waiters = slices.DeleteFunc(l.waiters, func(other *waiter) bool { return other == w })
		return true
	}
}

func (l *list[P]) release() {
	for len(l.waiters) > 0 && (l.front == nil || l.front.seq > l.waiters[0].upTo) {
		close(l.waiters[0].done)
		l.waiters = l.waiters[1:]
	}
}

// blame gives an error to those who wait for m. They go on waiting for the rest.
func (l *list[P]) blame(m *Message[P], err error) {
	for _, w := range l.waiters {
		if w.err == nil && m.seq <= w.upTo {
			w.err = err
		}
	}
}

// fail ends every wait with an error.
func (l *list[P]) fail(err error) {
	for _, w := range l.waiters {
		w.err = err
		close(w.done)
	}
	l.waiters = nil
}
