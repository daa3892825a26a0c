package manager

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/retry"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	crelection "sigs.k8s.io/controller-runtime/pkg/leaderelection"
	"sigs.k8s.io/controller-runtime/pkg/recorder"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// newLock builds the lock that the stock manager would.
func newLock(m *Manager, cfg *rest.Config, opts ctrl.Options, renewDeadline time.Duration) (resourcelock.Interface, error) {
	if opts.LeaderElectionResourceLockInterface != nil {
		return opts.LeaderElectionResourceLockInterface, nil
	}
	var events recorder.Provider = lateEvents{m}
	if opts.LeaderElectionConfig != nil {
		// The lease's Events belong in the lease's cluster.
		cfg = opts.LeaderElectionConfig
		leaseCluster, err := cluster.New(cfg, func(o *cluster.Options) { o.Logger = opts.Logger })
		if err != nil {
			return nil, err
		}
		if err := m.Add(leaseCluster); err != nil {
			return nil, err
		}
		events = leaseCluster
	}
	return crelection.NewResourceLock(rest.CopyConfig(cfg), events, crelection.Options{
		LeaderElection:             true,
		LeaderElectionResourceLock: opts.LeaderElectionResourceLock,
		LeaderElectionID:           opts.LeaderElectionID,
		LeaderElectionNamespace:    opts.LeaderElectionNamespace,
		RenewDeadline:              renewDeadline,
		LeaderLabels:               opts.LeaderElectionLabels,
	})
}

// lateEvents lends the lock the stock manager's recorder before that manager
// exists, so that bad election options are refused before any port is bound.
type lateEvents struct{ *Manager }

func (l lateEvents) GetEventRecorderFor(name string) record.EventRecorder {
	return lateRecorder{m: l.Manager, name: name}
}

// lateRecorder has the one method that a lock calls.
type lateRecorder struct {
	record.EventRecorder
	m    *Manager
	name string
}

func (r lateRecorder) Eventf(object runtime.Object, eventType, reason, format string, args ...any) {
	r.m.leaseEvents.GetEventRecorderFor(r.name).Eventf(object, eventType, reason, format, args...) //nolint:staticcheck // locks know only the old API
}

// guardedLock takes no lease after the signal, and lets a write that has started
// finish: a cancelled one can still land, and strand the lease. The elector and
// then release use it, never both at once.
type guardedLock struct {
	resourcelock.Interface
	window    *window.Window
	writes    context.Context
	endWrites context.CancelFunc

	held, maybeHeld bool
}

func guard(lock resourcelock.Interface, w *window.Window) *guardedLock {
	g := &guardedLock{Interface: lock, window: w}
	g.writes, g.endWrites = context.WithCancel(w.Live())
	return g
}

func (g *guardedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return g.write(ctx, record, g.Interface.Create)
}

func (g *guardedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return g.write(ctx, record, g.Interface.Update)
}

func (g *guardedLock) write(ctx context.Context, record resourcelock.LeaderElectionRecord,
	write func(context.Context, resourcelock.LeaderElectionRecord) error,
) error {
	if !g.held && g.window.IsStopping() {
		return ErrShuttingDown
	}
	ctx, cancel := detach(ctx, g.writes)
	defer cancel(nil)
	err := write(ctx, record)
	g.held = g.held || err == nil
	g.maybeHeld = g.maybeHeld || !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err)
	return err
}

// release clears the lease if it is ours. The update is conditional on the read
// before it, so it cannot clear a successor's.
func (g *guardedLock) release(ctx context.Context) (released bool, err error) {
	if !g.maybeHeld {
		return false, nil
	}
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		record, _, err := g.Get(ctx)
		if err != nil || record.HolderIdentity != g.Identity() {
			return err
		}
		now := metav1.Now()
		err = g.Interface.Update(ctx, resourcelock.LeaderElectionRecord{
			LeaderTransitions: record.LeaderTransitions, LeaseDurationSeconds: 1, AcquireTime: now, RenewTime: now,
		})
		released = err == nil
		return err
	})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return released, err
}
