package manager_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/manager"
)

type wrapper = func(reconcile.TypedReconciler[string]) reconcile.TypedReconciler[string]

func unwrapped(r reconcile.TypedReconciler[string]) reconcile.TypedReconciler[string] { return r }

func options(r reconcile.TypedReconciler[string]) controller.TypedOptions[string] {
	return controller.TypedOptions[string]{Reconciler: r}
}

// ending is how a reconcile ended.
type ending struct {
	at    time.Time
	cause error // nil if its context was live
}

func recordEndings(work time.Duration) (reconcile.TypedReconciler[string], chan ending) {
	ends := make(chan ending, 3)
	return reconciler(func(ctx context.Context) {
		_ = takes(work)(ctx) // the cause says more
		ends <- ending{time.Now(), context.Cause(ctx)}
	}), ends
}

// watchReconciles adds a controller that reconciles the keys, one at a time.
func watchReconciles(r *rig, wrap wrapper, work, timeout time.Duration, keys ...string) chan ending {
	inner, ends := recordEndings(work)
	opts := options(wrap(inner))
	opts.ReconciliationTimeout = timeout
	addController(r.t, r, opts, keys...)
	return ends
}

func TestReconcileAtTheSignal(t *testing.T) {
	for name, tc := range map[string]struct {
		wrap                wrapper
		work, timeout, ends time.Duration
		cause               error
	}{
		"is cancelled, and can tell why": {unwrapped, time.Hour, 0, 0, manager.ErrShuttingDown},
		"may finish":                     {manager.FinishInFlight[string], 3 * time.Second, 0, 3 * time.Second, nil},
		"until the ceiling":              {manager.FinishInFlight[string], time.Hour, 0, ceiling, flush.ErrCeilingExceeded},
		"or until ReconciliationTimeout": {manager.FinishInFlight[string], time.Hour, 2 * time.Second, 2 * time.Second, context.DeadlineExceeded},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			r := newRig(t, ctrl.Options{}, manager.Options{})
			keys := []string{"a", "b", "c"}
			if tc.ends == 0 {
				// The priority queue of controller-runtime v0.23 and v0.24 can leak a
				// goroutine if a worker asks for a waiting key just as it shuts down.
				keys = keys[:1]
			}
			ends := watchReconciles(r, tc.wrap, tc.work, tc.timeout, keys...)
			err := r.start().signal().exitsAfter(tc.ends)
			if end := <-ends; end.at.Sub(r.since) != tc.ends || !errors.Is(end.cause, tc.cause) {
				t.Errorf("the reconcile ended after %s with %v", end.at.Sub(r.since), end.cause)
			}
			if err != nil {
				t.Errorf("Start returned %v", err)
			}
			if len(ends) > 0 {
				t.Error("a reconcile started after the signal")
			}
		})
	}
}

func TestFinishInFlightKeepsTheTimeoutMetric(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const name, timeouts = "controller_runtime_reconcile_timeouts_total", 300
		r := newRig(t, ctrl.Options{}, manager.Options{})
		opts := options(manager.FinishInFlight(reconcile.TypedFunc[string](func(ctx context.Context, _ string) (reconcile.Result, error) {
			<-ctx.Done()
			return reconcile.Result{RequeueAfter: time.Second}, nil
		})))
		opts.ReconciliationTimeout = time.Second
		addController(t, r, opts, "a")
		r.start()
		before := metric(t, name, "orders")
		time.Sleep(timeouts * 2 * time.Second)
		if got := metric(t, name, "orders") - before; got != timeouts {
			t.Errorf("counted %v timeouts of %d", got, timeouts)
		}
	})
}

func TestFinishInFlightObeysAControllerStoppedAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, ends := recordEndings(time.Hour)
		r := newRig(t, ctrl.Options{}, manager.Options{})
		r.add(worker{"parent", true, func(ctx context.Context) error {
			ctx, cancel := context.WithCancelCause(ctx)
			time.AfterFunc(time.Second, func() { cancel(errBroken) })
			_, err := manager.FinishInFlight(inner).Reconcile(ctx, "a")
			return err
		}}).start()
		if end := <-ends; end.at.Sub(r.since) != time.Second || !errors.Is(end.cause, errBroken) {
			t.Errorf("the reconcile ended after %s with %v", end.at.Sub(r.since), end.cause)
		}
	})
}
