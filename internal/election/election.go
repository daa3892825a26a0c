// Package election runs client-go's leader election around a piece of work. It
// adds three things to it:
//
//   - The lease is held until the work has ended, and is released only then.
//   - A standby watches the Lease, and tries to take it as soon as it is released.
//   - A leader that cannot renew the lease gives up before the lease expires.
//
// Who leads is still decided by client-go's conditional writes alone.
package election

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// maxNotice limits how long before the lease expires a leader gives it up.
const maxNotice = 2 * time.Second

// Config configures an [Elector].
type Config struct {
	// Name labels client-go's metric.
	Name string
	Lock resourcelock.Interface
	// Watch watches the Lease behind Lock. If it is nil, a standby only polls.
	Watch WatchFunc

	LeaseDuration, RenewDeadline, RetryPeriod time.Duration

	// Release gives the lease up when the work has ended.
	Release bool
	Log     logr.Logger
}

// Work is what runs only under the lease.
type Work struct {
	// Stopping reports whether the process is shutting down. From then on the
	// lease is renewed if it is held, but is not taken.
	Stopping func() bool
	// Start starts the work and returns. It reports false if it is too late.
	Start func() bool
	// Ended is closed when the work is known to have ended, or can no longer
	// start. The lease is renewed until then, however long the shutdown takes.
	Ended <-chan struct{}
	// Unsettled reports whether the ended work has left a write that may still
	// take effect. The successor is then made to wait a little.
	Unsettled func() bool
	// Lost is called when the lease is lost. The work must be over by stopBy,
	// because soon after that another replica can take the lease.
	Lost func(stopBy time.Time)
}

func (w Work) hasEnded() bool {
	select {
	case <-w.Ended:
		return true
	default:
		return false
	}
}

// Elector takes part in one election, once.
type Elector struct {
	cfg  Config
	lock *lock
	// stock is client-go's elector, made from stockConfig.
	stock       *leaderelection.LeaderElector
	stockConfig leaderelection.LeaderElectionConfig
	won         chan struct{}
}

// New checks the timings and returns an elector.
func New(cfg Config) (*Elector, error) {
	e := &Elector{cfg: cfg, lock: newLock(cfg.Lock, wholeSeconds(cfg.LeaseDuration)), won: make(chan struct{})}
	e.stockConfig = leaderelection.LeaderElectionConfig{
		Name: cfg.Name, Lock: e.lock,
		LeaseDuration: cfg.LeaseDuration, RenewDeadline: cfg.RenewDeadline, RetryPeriod: cfg.RetryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(e.won) },
			OnStoppedLeading: func() {},
		},
	}
	var err error
	e.stock, err = leaderelection.NewLeaderElector(e.stockConfig)
	return e, err
}

// Describe names the lock.
func (e *Elector) Describe() string { return e.lock.Describe() }

// Run stands by for the lease, starts the work when it has won, and holds the
// lease until the work has ended. If ctx ends first, the lease is left to expire.
func (e *Elector) Run(ctx context.Context, work Work) Ending {
	ctx = logr.NewContext(ctx, e.cfg.Log.WithSink(quietSink{e.cfg.Log.GetSink(), e.lock}))
	e.lock.runCtx, e.lock.stopping = ctx, work.Stopping

	var started, lost bool
	run, won := e.standBy(ctx, work.Ended)
	switch {
	case won && time.Now().Before(e.giveUpAt()):
		started = work.Start()
		lost = started && !e.hold(run, work.Ended)
	case won:
		lost = true // The answer came so late that the lease may have expired.
	}
	run.cancel()
	if lost = lost && ctx.Err() == nil; lost {
		work.Lost(e.expiry().Add(-e.notice() / 2))
	}
	<-run.ended
	// The process lives on while it drains, and its metric must not say that it
	// leads. Making an elector is client-go's only way to reset that metric.
	_, _ = leaderelection.NewLeaderElector(e.stockConfig)

	switch {
	case lost:
		return Lost
	case !started:
		// A lease under which no work has run is given back in any case.
		if e.release(ctx, false) == ReleaseFailed {
			return ReleaseFailed
		}
		return NeverLed
	case !e.cfg.Release:
		return ReleaseOff
	case !work.hasEnded():
		return WorkUnfinished
	}
	return e.release(ctx, work.Unsettled())
}

// stockRun is one call of Run on client-go's elector, which tries for the lease
// at once and then polls, and renews the lease when it has won.
type stockRun struct {
	cancel context.CancelFunc
	ended  chan struct{}
}

func (e *Elector) runStock(ctx context.Context) stockRun {
	ctx, cancel := context.WithCancel(ctx)
	run := stockRun{cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(run.ended)
		e.stock.Run(ctx)
	}()
	return run
}

// standBy returns when the lease is won or is no longer wanted. client-go's
// elector cannot be woken between two polls, so a release restarts it.
func (e *Elector) standBy(ctx context.Context, unwanted <-chan struct{}) (run stockRun, won bool) {
	released := make(chan struct{}, 1)
	watchCtx, stopWatch := context.WithCancel(ctx)
	defer stopWatch()
	go e.watchForRelease(watchCtx, released)

	run = e.runStock(ctx)
	for {
		select {
		case <-e.won:
			return run, true
		case <-unwanted:
			return run, false
		case <-ctx.Done():
			return run, false
		case <-released:
			if e.lock.cancelUnlessHeld(run.cancel) {
				<-run.ended
				run = e.runStock(ctx)
			}
		}
	}
}

// hold reports whether the lease was held until the work ended.
//
// client-go gives up RetryPeriod plus RenewDeadline after the reply to the last
// renewal. With tight timings or a slow reply the lease has expired by then, so
// hold keeps time too.
func (e *Elector) hold(run stockRun, workEnded <-chan struct{}) bool {
	for time.Now().Before(e.giveUpAt()) {
		select {
		case <-workEnded:
			return true
		case <-run.ended:
			return false
		case <-time.After(time.Until(e.giveUpAt())): // A renewal may have moved that time since.
		}
	}
	return false
}

// expiry is the earliest time at which a standby can take the lease from us.
func (e *Elector) expiry() time.Time { return e.lock.renewedAt().Add(e.lock.duration) }

// notice is the time from giving up to the expiry. It takes half of the room
// after RenewDeadline, so that renewals get at least the time that was asked for.
func (e *Elector) notice() time.Duration {
	return min((e.lock.duration-e.cfg.RenewDeadline)/2, maxNotice)
}

// giveUpAt is when the lease counts as lost, unless it is renewed before then.
func (e *Elector) giveUpAt() time.Time { return e.expiry().Add(-e.notice()) }

// release gives the lease up. After an unsettled write it only shortens it.
func (e *Elector) release(ctx context.Context, unsettled bool) Ending {
	limited, cancel := context.WithTimeout(ctx, e.cfg.RenewDeadline)
	defer cancel()
	var keepFor time.Duration
	if unsettled {
		keepFor = wholeSeconds(e.cfg.RetryPeriod)
	}
	log := e.cfg.Log.WithValues("lock", e.Describe())
	switch released, err := e.lock.release(limited, keepFor); {
	case released && unsettled:
		log.Info("A write got no answer and may still take effect; the lease will expire soon instead of being released",
			"expiresIn", keepFor.String())
		return WriteUnsettled
	case released:
		log.Info("Released the lease")
		return Released
	case err == nil:
		return Lost
	case ctx.Err() == nil:
		log.Error(err, "Could not release the lease; it will expire")
	}
	return ReleaseFailed
}

// wholeSeconds rounds up, because a Lease cannot hold a fraction of a second.
func wholeSeconds(d time.Duration) time.Duration {
	return time.Duration(math.Ceil(d.Seconds())) * time.Second
}

// quietSink drops two errors that client-go logs although nothing is wrong: a
// call that we cancelled, and a race that another standby won.
type quietSink struct {
	logr.LogSink
	lock *lock
}

func (s quietSink) Error(err error, msg string, keysAndValues ...any) {
	if !errors.Is(err, context.Canceled) && (s.lock.held() || !lostRace(err)) {
		s.LogSink.Error(err, msg, keysAndValues...)
	}
}

// lostRace reports whether a write was refused because another one came first.
func lostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
