package ledger

import (
	"cmp"
	"container/heap"
	"fmt"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/fault"
)

const (
	// A message keeps failing if it has done so for this long, or this often. The
	// pauses between seven failures add up to about the same time.
	patience    = 8 * time.Second
	maxFailures = 7
	maxRefusals = 3

	// longestAsidePause is five minutes with its random part.
	longestAsidePause = 200 * time.Second
	giveUpAfter       = time.Hour

	// After a failure, the line has the sink to itself for restFactor times as long
	// as that took. So retries that hang cannot use up the time of the others.
	restFactor = 4
)

// trouble is the failures of one message.
type trouble struct {
	since    time.Time
	failures int
	round    int64 // It last failed in this round of a stall.

	// These are of the last failure.
	err         error
	doubt       fault.Doubt
	needsRepair bool

	pauses   int // It has had so many since it left the line.
	due      time.Time
	setAside time.Time
}

func (t *trouble) note(a Answer) {
	t.failures++
	if a.End == TimedOut || a.End == Cut {
		t.failures = max(t.failures, maxFailures)
	}
	t.err, t.doubt, t.needsRepair = a.Err, a.Doubt, a.BadDestination && a.Doubt == fault.Certain
}

// keepsFailing is never true of a plain error, which cannot be the message's fault.
func (t *trouble) keepsFailing(now time.Time) bool {
	if t.doubt == fault.Certain {
		return false
	}
	return t.failures >= maxFailures || t.doubt == fault.Refusal && t.failures >= maxRefusals || now.Sub(t.since) >= patience
}

func (m *Message[P]) isSetAside() bool { return m.trouble != nil && !m.trouble.setAside.IsZero() }

// retryLater gives a message that others have passed its next pause, and sets it
// aside if it keeps failing.
func (l *Ledger[P]) retryLater(m *Message[P], now time.Time) Outcome {
	t := m.trouble
	if !m.isSetAside() && t.keepsFailing(now) {
		t.setAside = now
		l.unflushed.blame(m, fmt.Errorf("a message keeps failing, and is set aside: %w", t.err))
		l.unflushed.remove(m)
	}
	due := now.Add(l.pause(t.pauses))
	if m.isSetAside() && l.shutdown.Stage < Finishing {
		due = now.Add(jittered(doubled(firstPause, t.pauses, longestAsidePause)))
		if last := t.setAside.Add(giveUpAfter); now.Before(last) && last.Before(due) {
			due = last
		}
	}
	t.pauses++
	l.delivery.retries.add(m, due)
	if m.isSetAside() {
		return SetAside
	}
	return Kept
}

// shouldGiveUp reports whether a message that has just failed has had its hour.
func (l *Ledger[P]) shouldGiveUp(m *Message[P], now time.Time) bool {
	switch t := m.trouble; {
	case t.doubt == fault.Certain:
		return false
	case m.isSetAside() && now.Sub(t.setAside) >= giveUpAfter && !l.delivery.lineIsFailing():
		return true
	default:
		// This may be an outage. But in a full queue no other message can come in to
		// show that the destination is well, so one has to make room.
		full := l.crowded || l.counts.Pending >= int64(l.cfg.Capacity)
		return full && len(l.givenUp) == 0 && now.Sub(t.since) >= giveUpAfter
	}
}

func (l *Ledger[P]) giveUp(m *Message[P]) Outcome {
	if !l.hasStore() {
		l.settle(m, &l.counts.Rejected)
		return Rejected
	}
	m.state = givenUp
	l.delivery.line.remove(m)
	l.givenUp = append(l.givenUp, m)
	return Kept
}

// retries is the messages that others have passed, by the time of their next try.
type retries[P any] struct {
	heap      byDue[P]
	restUntil time.Time
}

func (r *retries[P]) add(m *Message[P], due time.Time) {
	m.state, m.trouble.due = waiting, due
	heap.Push(&r.heap, m)
}

func (r *retries[P]) takeDue(now time.Time) *Message[P] {
	if len(r.heap) == 0 || now.Before(r.nextDue()) {
		return nil
	}
	return heap.Pop(&r.heap).(*Message[P])
}

func (r *retries[P]) nextDue() time.Time {
	if len(r.heap) == 0 {
		return time.Time{}
	}
	return r.heap[0].trouble.due
}

// hasten makes the messages due that are set aside, or those that are not.
func (r *retries[P]) hasten(setAside bool, now time.Time) {
	for _, m := range r.heap {
		if m.isSetAside() == setAside {
			m.trouble.due, m.trouble.pauses = now, 0
		}
	}
	heap.Init(&r.heap)
}

type byDue[P any] []*Message[P]

func (h byDue[P]) Len() int      { return len(h) }
func (h byDue[P]) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byDue[P]) Push(m any)   { *h = append(*h, m.(*Message[P])) }

func (h byDue[P]) Less(i, j int) bool {
	return cmp.Or(h[i].trouble.due.Compare(h[j].trouble.due), cmp.Compare(h[i].seq, h[j].seq)) < 0
}

func (h *byDue[P]) Pop() any {
	last := len(*h) - 1
	m := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return m
}
