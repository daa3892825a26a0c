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
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// errLeaseLost has the stock manager's text, which alerts match on.
var errLeaseLost = errors.New("leader election lost")

// lostLeaseWait is how long leader work has to return, after the lease is lost,
// for the rest of the shutdown to go on.
const lostLeaseWait = time.Second

// leaderElection ties an elector to the window. The stock manager's own would
// hold the lease until every runnable had stopped, and release it even if one
// had not.
type leaderElection struct {
	elector *election.Elector
	window  *window.Window
	work    *window.Group
	log     logr.Logger
	// unansweredWrite is set by [leaderWrites].
	unansweredWrite atomic.Bool
}

// setElection makes the elector, if there is to be one, and changes the options
// that the stock manager needs for it.
func (m *Manager) setElection(cfg *rest.Config, opts *ctrl.Options) error {
	if err := addLeaseTypes(*opts); err != nil || !opts.LeaderElection {
		return err
	}
	e := &leaderElection{window: m.window, work: m.runnables.leader, log: opts.Logger.WithName("leaderelection")}
	config := election.Config{
		Name:          opts.LeaderElectionID,
		LeaseDuration: ptr.Deref(opts.LeaseDuration, 15*time.Second),
		RenewDeadline: ptr.Deref(opts.RenewDeadline, 10*time.Second),
		RetryPeriod:   ptr.Deref(opts.RetryPeriod, 2*time.Second),
		Release:       opts.LeaderElectionReleaseOnCancel,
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
	e.window.Go(e.window.Live(), window.Task{
		Kind: window.Lease, Name: e.elector.Describe(), Due: e.work.Ended(),
		Run: func(live context.Context) error {
			ctx, cancel := detach(context.WithoutCancel(signal), live)
			defer cancel(nil)
			e.elector.Run(ctx, election.Work{
				Stopping: e.window.IsStopping, Start: lead, Ended: e.work.Ended(),
				Unsettled: e.unansweredWrite.Load, Lost: e.lose,
			})
			return nil
		},
	})
}

// lose cancels leader work, since another replica is about to start its own. The
// rest of a shutdown happens only if that work really has stopped. If it has not,
// only the exit can stop it, so Start returns by stopBy.
func (e *leaderElection) lose(stopBy time.Time) {
	w := e.window
	e.work.Cancel(errLeaseLost)
	e.log.Error(errLeaseLost, "Lost the lease", "lock", e.elector.Describe())

	mayGoOn := w.RunsHooksOnFailure() || w.Signalled()
	// An abort gives queues time to park, which could take Start past stopBy.
	timeIsShort := func() bool { return time.Until(stopBy) < window.AbortTime }
	// The work is awaited only if its end would change what happens next.
	ended := (mayGoOn || timeIsShort()) && e.workEndsWithin(min(lostLeaseWait, time.Until(stopBy)/2))
	if ended && mayGoOn {
		w.FailAsSignal(errLeaseLost)
		return
	}
	if !ended && timeIsShort() {
		e.lowerCeilingTo(stopBy)
	}
	w.Abort(errLeaseLost)
}

func (e *leaderElection) lowerCeilingTo(stopBy time.Time) {
	opened := e.window.OpenedAt()
	if opened.IsZero() {
		opened = time.Now()
	}
	// A budget takes 0 for "no limit".
	ceiling := max(stopBy.Sub(opened).Truncate(time.Millisecond), time.Millisecond)
	e.window.Revise(func(b *window.Budget) { b.Lease = ceiling })
}

func (e *leaderElection) workEndsWithin(limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(e.window.Live(), limit)
	defer cancel()
	select {
	case <-e.work.Ended():
		return true
	case <-ctx.Done():
		return false
	}
}
