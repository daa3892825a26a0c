package manager

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/internal/election"
	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// errLeaseLost has the stock manager's text, which alerts match on.
var errLeaseLost = errors.New("leader election lost")

// After the lease is lost, leader work has half of the time until another replica can
// lead, but within these bounds, to return. Only then does the shutdown take its time.
const (
	minLostLeaseWait = 50 * time.Millisecond
	maxLostLeaseWait = time.Second
)

// leaderElection ties an elector to the window. The stock manager's own would
// hold the lease until every runnable had stopped, and release it even if one
// had not.
type leaderElection struct {
	elector *election.Elector
	window  *window.Window
	work    *window.Group
	ended   <-chan struct{} // It is closed when that work is known to have ended.
	release bool
	log     logr.Logger
	// unansweredWrite is set by [leaderWrites].
	unansweredWrite atomic.Bool
}

// setElection makes the elector, if there is to be one, and changes the options
// that the stock manager needs for it.
func (m *Manager) setElection(cfg *rest.Config, opts *ctrl.Options, log func() logr.Logger) error {
	if err := addLeaseTypes(*opts); err != nil || !opts.LeaderElection {
		return err
	}
	e := &leaderElection{
		window: m.window, work: m.runnables.leader, release: opts.LeaderElectionReleaseOnCancel,
		ended: m.runnables.leader.Watch(opts.LeaderElectionReleaseOnCancel),
		log:   guard.NewLog(func() logr.Logger { return log().WithName("leaderelection") }).Logger(),
	}
	config := election.Config{
		Name:          opts.LeaderElectionID,
		LeaseDuration: ptr.Deref(opts.LeaseDuration, 15*time.Second),
		RenewDeadline: ptr.Deref(opts.RenewDeadline, 10*time.Second),
		RetryPeriod:   ptr.Deref(opts.RetryPeriod, 2*time.Second),
		Release:       e.release,
		Log:           e.log,
	}
	var err error
	if config.Lock, config.Watch, err = m.newLock(cfg, *opts, config.RenewDeadline); err != nil {
		return err
	}
	if e.elector, err = election.New(config); err != nil {
		return fmt.Errorf("leader election: %w", err)
	}
	if config.Release {
		opts.NewClient = e.awaitWrites(opts.NewClient)
	}
	m.election = e
	return nil
}

// start joins the election, and calls lead if it wins. As on the stock manager,
// the lock's context has the values of the one that was given to Start.
func (e *leaderElection) start(signal context.Context, lead func() bool) {
	e.window.Go(e.window.UntilCeiling(), window.Task{
		Kind: window.Lease, Name: e.elector.Describe(),
		Run: func(task context.Context) error {
			ctx, cancel := detach(context.WithoutCancel(signal), task)
			defer cancel(nil)
			conclude(task, e.elector.Run(ctx, election.Work{
				Stopping: e.window.IsStopping, Ended: e.ended, Unsettled: e.unansweredWrite.Load,
				Start: func() bool {
					if e.release {
						window.WaitBehindDrain(task)
					}
					return lead()
				},
				Lost: func(stopBy time.Time) {
					conclude(task, election.Lost) // The report may be written before the elector returns.
					e.lose(stopBy)
				},
			}))
			return nil
		},
	})
}

// conclude tells the report what has become of the lease.
func conclude(task context.Context, ending election.Ending) {
	switch ending {
	case election.NeverLed, election.Released:
	case election.ReleaseOff:
		window.Conclude(task, window.Finished, string(ending))
	case election.Lost:
		window.Conclude(task, window.Failed, string(ending))
	default:
		window.Conclude(task, window.Interrupted, string(ending))
	}
}

// lose cancels leader work, since another replica is about to start its own. The
// rest of a shutdown happens only if that work is known to have stopped. If it is not,
// only the exit can stop it, so Start returns by stopBy.
func (e *leaderElection) lose(stopBy time.Time) {
	w := e.window
	e.work.Cancel(errLeaseLost)
	e.log.Error(errLeaseLost, "Lost the lease", "lock", e.elector.Describe())

	mayGoOn := w.RunsHooksOnFailure() || w.Signalled()
	if !mayGoOn {
		w.Abort(errLeaseLost) // The alert need not wait for the work.
	}
	patience := time.NewTimer(min(max(time.Until(stopBy)/2, minLostLeaseWait), maxLostLeaseWait))
	defer patience.Stop()
	select {
	case <-e.ended:
		if mayGoOn {
			w.FailAsSignal(errLeaseLost)
		}
	case <-patience.C:
		w.Abort(errLeaseLost)
		w.EndBy(stopBy)
	case <-w.UntilExit().Done():
	}
}
