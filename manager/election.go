package manager

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// errLeaseLost has the stock manager's text, which alerts match on.
var errLeaseLost = errors.New("leader election lost")

// lostLeaseWait is how long leader-only runnables have to return, after the
// lease is lost, for the rest of the shutdown to go on.
const lostLeaseWait = time.Second

// election runs client-go's elector. The stock manager's own would hold the
// lease until every runnable had stopped, and release it even if one had not.
type election struct {
	m       *Manager
	log     logr.Logger
	lock    *guardedLock
	config  leaderelection.LeaderElectionConfig
	elector *leaderelection.LeaderElector
	release bool
}

func newElection(m *Manager, cfg *rest.Config, opts ctrl.Options) (*election, error) {
	e := &election{m: m, log: opts.Logger.WithName("leaderelection"), release: opts.LeaderElectionReleaseOnCancel}
	e.config = leaderelection.LeaderElectionConfig{
		Name:          opts.LeaderElectionID,
		LeaseDuration: ptr.Deref(opts.LeaseDuration, 15*time.Second),
		RenewDeadline: ptr.Deref(opts.RenewDeadline, 10*time.Second),
		RetryPeriod:   ptr.Deref(opts.RetryPeriod, 2*time.Second),
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { m.lead() },
			OnStoppedLeading: func() {},
		},
	}
	lock, err := newLock(m, cfg, opts, e.config.RenewDeadline)
	if err != nil {
		return nil, err
	}
	e.lock = guard(lock, m.window)
	e.config.Lock = e.lock
	if e.elector, err = leaderelection.NewLeaderElector(e.config); err != nil {
		return nil, fmt.Errorf("leader election: %w", err)
	}
	return e, nil
}

func (e *election) start() {
	w := e.m.window
	w.Go(w.Live(), window.Task{Kind: window.Lease, Name: e.lock.Describe(), Run: e.run, Due: e.m.leader.Ended()})
}

// run holds the lease, or stands by for it, until leader-only work has ended.
func (e *election) run(ctx context.Context) error {
	electing, stop := context.WithCancel(logr.NewContext(ctx, e.log.WithSink(quietOnCancel{e.log.GetSink()})))
	defer stop()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		e.elector.Run(electing)
		// The process lives on while it drains, and must not claim to lead.
		// Making an elector is client-go's only way to reset its metric.
		_, _ = leaderelection.NewLeaderElector(e.config)
	}()

	select {
	case <-ended:
		if ctx.Err() == nil {
			e.lose()
		}
		return nil
	case <-e.m.leader.Ended():
	}

	// A lease that was won as the signal came is given back in any case: no
	// work has run under it.
	release := e.release || !isClosed(e.m.elected)
	stop()
	if !release {
		e.lock.endWrites()
	}
	<-ended
	if release && ctx.Err() == nil {
		e.giveBack(ctx)
	}
	return nil
}

func (e *election) giveBack(ctx context.Context) {
	limited, cancel := context.WithTimeout(ctx, e.config.RenewDeadline)
	defer cancel()
	switch released, err := e.lock.release(limited); {
	case released:
		e.log.Info("Released the lease", "lock", e.lock.Describe())
	case err != nil && ctx.Err() == nil:
		e.log.Error(err, "Could not release the lease; it will expire", "lock", e.lock.Describe())
	}
}

// lose stops leader-only work at once, since another replica may be starting
// its own. The rest of a shutdown happens only if that work really has stopped.
func (e *election) lose() {
	m, w := e.m, e.m.window
	m.leader.Cancel(errLeaseLost)
	e.log.Error(errLeaseLost, "Lost the lease", "lock", e.lock.Describe())
	if w.RunsHooksOnFailure() || w.Signalled() {
		timeout := time.NewTimer(lostLeaseWait)
		defer timeout.Stop()
		select {
		case <-m.leader.Ended():
			w.FailAsSignal(errLeaseLost)
			return
		case <-timeout.C:
		case <-w.Live().Done():
		}
	}
	w.Abort(errLeaseLost)
}

// quietOnCancel drops the elector's errors about calls that we cancelled.
type quietOnCancel struct{ logr.LogSink }

func (s quietOnCancel) Error(err error, msg string, keysAndValues ...any) {
	if !errors.Is(err, context.Canceled) {
		s.LogSink.Error(err, msg, keysAndValues...)
	}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
