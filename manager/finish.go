package manager

import (
	"context"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// FinishInFlight lets a reconcile that is running at the signal finish, and starts no
// new ones. Its context stays live until the drain is cut. A reconcile that returns then
// is reported as interrupted, and that is no error. Losing the lease still cancels it at
// once, and ReconciliationTimeout still applies. Outside a shutdown nothing changes.
//
// On a stock manager the extra time is the ceiling that LASTCALL_GRACE_PERIOD
// gives, counted from the cancellation.
func FinishInFlight[R comparable](r reconcile.TypedReconciler[R]) reconcile.TypedReconciler[R] {
	extensions := &extensions{byEnd: map[<-chan struct{}]*extension{}}
	return reconcile.TypedFunc[R](func(ctx context.Context, req R) (reconcile.Result, error) {
		if w := window.From(ctx); ctx.Err() == context.Canceled || w != nil && w.IsStopping() {
			return reconcile.Result{}, nil // The next leader lists everything again.
		}
		e := extensions.enter(ctx)
		defer extensions.leave(ctx, e)
		result, err := r.Reconcile(window.Outliving(ctx, e.ctx), req)
		if e.ctx.Err() == context.DeadlineExceeded {
			<-ctx.Done() // It is due at the same instant, and the controller counts timeouts by it.
		}
		return result, err
	})
}

// extension is a context that ends with a controller's, but in a shutdown only when no
// reconcile is running. It does not end when a reconcile returns, because that may have
// left a loop. So the reconciles of a controller share one, or each would leak its own.
type extension struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running int // The lock of extensions guards it.
}

// extensions has an extension for each context that has not ended.
type extensions struct {
	mu    sync.Mutex
	byEnd map[<-chan struct{}]*extension
}

func (es *extensions) enter(ctx context.Context) *extension {
	es.mu.Lock()
	defer es.mu.Unlock()
	e := es.byEnd[ctx.Done()]
	if e == nil {
		e = &extension{}
		e.ctx, e.cancel = detach(ctx, context.Background())
		es.byEnd[ctx.Done()] = e
		context.AfterFunc(ctx, func() { es.end(ctx, e) })
	}
	e.running++
	return e
}

func (es *extensions) leave(ctx context.Context, e *extension) {
	es.mu.Lock()
	defer es.mu.Unlock()
	if e.running--; e.running == 0 && ctx.Err() == context.Canceled {
		e.cancel(context.Cause(ctx))
	}
}

// end runs when ctx has ended. It decides how much longer the extension lasts.
func (es *extensions) end(ctx context.Context, e *extension) {
	es.mu.Lock()
	delete(es.byEnd, ctx.Done())
	idle := e.running == 0
	es.mu.Unlock()

	switch w := window.From(ctx); {
	case ctx.Err() == context.DeadlineExceeded: // The extension has the same deadline.
	case idle || w != nil && !w.IsStopping(): // In the second case, only this controller is being stopped.
		e.cancel(context.Cause(ctx))
	case w == nil:
		cancelAtOwnCeiling(e.ctx, e.cancel)
	default:
		window.AllowInterruption(ctx)
		cut := window.UntilCut(ctx)
		select {
		case <-cut.Done():
			e.cancel(context.Cause(cut))
		case <-e.ctx.Done():
		}
	}
}

// cancelAtOwnCeiling stands in for the window under a stock manager.
func cancelAtOwnCeiling(ctx context.Context, cancel context.CancelCauseFunc) {
	b, err := budget.FromEnv()
	if err != nil {
		cancel(err)
		return
	}
	if sleep.For(ctx, b.Limits().Ceiling) == nil {
		cancel(window.ErrCeilingExceeded)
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
