package manager

import (
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/tools/record"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	crelection "sigs.k8s.io/controller-runtime/pkg/leaderelection"
	"sigs.k8s.io/controller-runtime/pkg/recorder"

	"github.com/lastcall-k8s/lastcall/internal/election"
)

// addLeaseTypes registers what the stock manager does when it is given a
// LeaderElectionConfig. The default scheme has these types already.
func addLeaseTypes(opts ctrl.Options) error {
	if opts.LeaderElectionConfig == nil || opts.Scheme == nil {
		return nil
	}
	return errors.Join(corev1.AddToScheme(opts.Scheme), coordinationv1.AddToScheme(opts.Scheme))
}

// newLock builds the lock that the stock manager would and, unless that is a
// custom one, a watch of its Lease.
func (m *Manager) newLock(cfg *rest.Config, opts ctrl.Options, renewDeadline time.Duration) (resourcelock.Interface, election.WatchFunc, error) {
	if opts.LeaderElectionResourceLockInterface != nil {
		return opts.LeaderElectionResourceLockInterface, nil, nil
	}
	var events recorder.Provider = lateEvents{m}
	if opts.LeaderElectionConfig != nil {
		// The lease's Events belong in the lease's cluster.
		cfg = opts.LeaderElectionConfig
		leaseCluster, err := cluster.New(cfg, func(o *cluster.Options) { o.Logger = opts.Logger })
		if err != nil {
			return nil, nil, err
		}
		if err := m.Add(leaseCluster); err != nil {
			return nil, nil, err
		}
		events = leaseCluster
	}
	lock, err := crelection.NewResourceLock(rest.CopyConfig(cfg), events, crelection.Options{
		LeaderElection:             true,
		LeaderElectionResourceLock: opts.LeaderElectionResourceLock,
		LeaderElectionID:           opts.LeaderElectionID,
		LeaderElectionNamespace:    opts.LeaderElectionNamespace,
		RenewDeadline:              renewDeadline,
		LeaderLabels:               opts.LeaderElectionLabels,
	})
	lease, isLease := lock.(*resourcelock.LeaseLock)
	if err != nil || !isLease {
		return lock, nil, err
	}
	watch, err := election.WatchLease(cfg, lease.LeaseMeta)
	return lock, watch, err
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
	r.m.plainStock.GetEventRecorderFor(r.name).Eventf(object, eventType, reason, format, args...) //nolint:staticcheck // locks know only the old API
}
