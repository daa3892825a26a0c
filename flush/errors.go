package flush

import (
	"errors"
	"fmt"

	"github.com/lastcall-k8s/lastcall/flush/internal/ledger"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

var (
	// ErrCeilingExceeded is found by errors.Is in what Start returns when
	// something was still running at the ceiling.
	ErrCeilingExceeded = window.ErrCeilingExceeded

	// ErrFull is returned by Send when the queue is at its capacity or its
	// bound in bytes. errors.Is also finds it when the store is at its limit.
	ErrFull = ledger.ErrFull

	// ErrClosed is returned by Send once the queue has closed.
	ErrClosed = ledger.ErrClosed

	// ErrNotFound is what a [Store] returns, wrapped or not, for a key that it
	// does not hold.
	ErrNotFound = errors.New("no such blob")
)

// AbandonedError reports messages that a queue accepted and could neither
// deliver nor park. Find it with errors.As, as a pointer.
type AbandonedError struct {
	Queue string
	Count int
}

func (e *AbandonedError) Error() string {
	return fmt.Sprintf("queue %q: %d message(s) abandoned", e.Queue, e.Count)
}
