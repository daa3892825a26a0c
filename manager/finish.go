package manager

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// FinishInFlight lets a reconcile that is running at the signal finish, on a
// context that stays live until the ceiling, and starts no new ones. Losing the
// lease still cancels it at once, and ReconciliationTimeout still applies.
//
// On a stock manager the extra time is the ceiling that LASTCALL_GRACE_PERIOD
// gives, counted from the cancellation.
func FinishInFlight[R comparable](r reconcile.TypedReconciler[R]) reconcile.TypedReconciler[R] {
	return reconcile.TypedFunc[R](func(ctx context.Context, req R) (reconcile.Result, error) {
		w := window.From(ctx)
		if ctx.Err() == context.Canceled || w != nil && w.IsStopping() {
			return reconcile.Result{}, nil // The next leader lists everything again.
		}
		limit := context.Background()
		if w != nil {
			limit = window.LiveFor(ctx)
		}
		extended, cancel := detach(ctx, limit)
		defer cancel(nil)
		defer context.AfterFunc(ctx, func() {
			switch {
			case ctx.Err() != context.Canceled: // The deadline has passed, and extended has it too.
			case w == nil:
				cancelAtOwnCeiling(extended, cancel)
			case !w.IsStopping(): // Only this controller is being stopped.
				cancel(context.Cause(ctx))
			}
		})()
		result, err := r.Reconcile(extended, req)
		if extended.Err() == context.DeadlineExceeded {
			<-ctx.Done() // It is due at the same instant, and the controller counts timeouts by it.
		}
		return result, err
	})
}

// cancelAtOwnCeiling stands in for the window under a stock manager.
func cancelAtOwnCeiling(ctx context.Context, cancel context.CancelCauseFunc) {
	budget, err := window.BudgetFromEnv()
	if err != nil {
		cancel(err)
		return
	}
	ceiling := time.NewTimer(budget.Limits().Ceiling)
	defer ceiling.Stop()
	select {
	case <-ceiling.C:
		cancel(window.ErrCeilingExceeded)
	case <-ctx.Done():
	}
}

// detach returns a context with the values and the deadline of ctx, which is
// cancelled with limit instead of with ctx.
func detach(ctx, limit context.Context) (context.Context, context.CancelCauseFunc) {
	detached, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	unlink := context.AfterFunc(limit, func() { cancel(context.Cause(limit)) })
	release := func() {}
	if deadline, ok := ctx.Deadline(); ok {
		detached, release = context.WithDeadline(detached, deadline)
	}
	return detached, func(cause error) {
		unlink()
		cancel(cause)
		release()
	}
}
