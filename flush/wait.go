package flush

import (
	"context"
	"fmt"
	"time"

	"github.com/lastcall-k8s/lastcall/flush/internal/ledger"
	"github.com/lastcall-k8s/lastcall/internal/guard"
)

// never stands for a time that is not set.
var never time.Time

// earliest returns the earlier of two times, of which either may be never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// watch calls look, and again at each change of the ledger and at the time that
// look has returned, until that is done or ctx ends.
func watch[P any](ctx context.Context, l *ledger.Ledger[P], look func(_ ledger.Status, now time.Time) (done bool, again time.Time)) {
	changed, stop := l.Watch()
	defer stop()
	for ctx.Err() == nil {
		done, again := look(l.Status(), time.Now())
		if done {
			return
		}
		var alarm <-chan time.Time
		if !again.IsZero() {
			wait := time.Until(again)
			if wait <= 0 {
				continue
			}
			alarm = time.After(wait)
		}
		select {
		case <-changed:
		case <-alarm:
		case <-ctx.Done():
		}
	}
}

// callGrace is how long a sink or store has to return once its context has ended.
const callGrace = 10 * time.Millisecond

// callGuarded runs a sink's or a store's method, and returns even if that panics or
// ignores ctx. crashed reports a panic or a Goexit.
func callGuarded[R any](ctx context.Context, f func() (R, error)) (value R, crashed bool, err error) {
	var r struct {
		value    R
		returned bool
		err      error
	}
	done := make(chan struct{})
	go guard.Run(func() (err error) {
		r.value, err = f()
		r.returned = true
		return err
	}, func(err error) {
		r.err = err
		close(done)
	})
	select {
	case <-done:
	case <-ctx.Done():
		select {
		case <-done:
		case <-time.After(callGrace):
			return value, false, fmt.Errorf("the call did not return when its context ended: %w", ctx.Err())
		}
	}
	return r.value, !r.returned, r.err
}

// guarded returns the error of f, or its panic as one.
func guarded(f func() error) (err error) {
	guard.Run(f, func(result error) { err = result })
	return err
}
