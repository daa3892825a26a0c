// Package stall is the one rule, for every kind of server, by which a drain gives
// up on a connection that has no handler:
//
//   - It is given up when it has moved no byte for the patience of its [Wait].
//   - It is given up at the drain's latest time, unless a reply is still moving.
//
// So a stalled client never fails a stop. A connection with a running handler is
// not this package's business: it is awaited until the drain is cut.
package stall

import (
	"math"
	"time"
)

// LogMessage is what a server logs for a connection that it has given up.
const LogMessage = "Closed a connection that had no running handler and did not finish"

// Wait is what a connection without a handler is waiting for.
type Wait struct {
	patience time.Duration
	// mayHoldReply lets it pass the latest time for as long as it keeps its pace. If
	// the drain is then cut, a reply is really lost, and the report says so.
	mayHoldReply bool
}

var (
	// ForRequest is the wait for the rest of a handshake or of a header. It outlasts
	// two retransmissions of a lost packet.
	ForRequest = Wait{patience: 1500 * time.Millisecond}
	// ForReader is the wait for a client to take a reply. It is longer, because TCP
	// shows a slow reader's progress only in steps of 64 KiB or so.
	ForReader = Wait{patience: 4 * time.Second, mayHoldReply: true}
	// ForPing is the wait for a gRPC client to leave. gRPC gives it 5 s to answer a
	// PING, which an idle Python client needs, and then 1 s to close.
	ForPing = Wait{patience: 6500 * time.Millisecond, mayHoldReply: true}
	// ForOwner is the wait for the program to close a connection that it has hijacked.
	ForOwner = Wait{patience: 4 * time.Second}
)

// UntilLatest is the same wait for a connection whose silence proves nothing, for
// example because its bytes cannot be counted.
func (w Wait) UntilLatest() Wait {
	w.patience = math.MaxInt64
	return w
}

const (
	// lastPatience is what a connection still gets once the latest time has passed. It
	// lets the reply of a handler that has just returned leave.
	lastPatience = 50 * time.Millisecond

	minPause, maxPause = 2 * time.Millisecond, 250 * time.Millisecond
)

// Watch applies the rule to one connection. Make a new one when the connection's
// last handler returns.
type Watch struct {
	began, latest     time.Time
	lookedAt, movedAt time.Time
	moved             uint64
	pace              time.Duration // the time between its last two moves
}

// NewWatch begins to watch now.
func NewWatch(latest time.Time) Watch {
	now := time.Now()
	return Watch{began: now, latest: latest, lookedAt: now, movedAt: now}
}

// Stalled reports whether to give up. moved is any count that changes when the
// connection makes progress.
func (w *Watch) Stalled(wait Wait, moved uint64) bool {
	w.lookedAt = time.Now()
	if moved != w.moved {
		w.moved, w.movedAt, w.pace = moved, w.lookedAt, w.lookedAt.Sub(w.movedAt)
	}
	return !w.lookedAt.Before(w.deadline(wait))
}

// NextLook returns when to call Stalled again. The pauses grow with the wait, so
// that a short wait ends promptly and a long one costs next to nothing.
func (w *Watch) NextLook(wait Wait) time.Time {
	next := w.lookedAt.Add(minPause + w.lookedAt.Sub(w.began)/2)
	if next.Sub(w.lookedAt) > maxPause {
		// Waking the process costs more than the look, so all connections look at the same moments.
		next = w.lookedAt.Truncate(maxPause).Add(maxPause)
	}
	if deadline := w.deadline(wait); deadline.Before(next) {
		return deadline
	}
	return next
}

func (w *Watch) deadline(wait Wait) time.Time {
	least := w.began.Add(lastPatience).Sub(w.movedAt)
	if wait.mayHoldReply {
		least = max(lastPatience, 2*w.pace)
	}
	return w.movedAt.Add(min(wait.patience, max(w.latest.Sub(w.movedAt), least)))
}
