package flush

import (
	"context"
	"fmt"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/fault"
	"github.com/lastcall-k8s/lastcall/internal/guard"
)

// callGrace is how long a sink or store has to return once its context has ended.
const callGrace = 10 * time.Millisecond

// call runs a sink's or a store's method, and returns even if that panics or
// ignores ctx. crashed reports a panic or a Goexit.
func call[R any](ctx context.Context, f func() (R, error)) (value R, crashed bool, err error) {
	var r struct {
		value    R
		returned bool
		err      error
	}
	done := make(chan struct{})
	go guard.Run(func() (err error) {
		r.value, err = f()
		if err != nil {
			_, _, _ = err.Error(), verdictOf(err), fault.Of(err) // a nil pointer in an error panics here, under the guard
		}
		r.returned = true
		return err
	}, func(err error) {
		r.err = err
		close(done)
	})
	if await(ctx, done) != nil {
		grace := time.NewTimer(callGrace)
		defer grace.Stop()
		select {
		case <-done:
		case <-grace.C:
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
