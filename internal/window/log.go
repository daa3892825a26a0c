package window

import (
	"context"
	"time"
)

// lastLogWait is how long a logger gets when the time is up already.
const lastLogWait = 20 * time.Millisecond

// LogUntil calls write, and waits for it until a moment after ctx has ended. It is
// for the lines that a shutdown writes between its steps: a logger blocks when
// nobody reads its pipe, and that must not hold the process past the ceiling.
func LogUntil(ctx context.Context, write func()) {
	written := make(chan struct{})
	go func() {
		Guard(func() error { write(); return nil }, func(error) { close(written) })
	}()
	select {
	case <-written:
		return
	case <-ctx.Done():
	}
	select {
	case <-written:
	case <-time.After(lastLogWait):
	}
}
