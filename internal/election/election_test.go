package election_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/lastcall-k8s/lastcall/internal/election"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
)

const (
	s  = time.Second
	ms = time.Millisecond
	// longestPoll is the default RetryPeriod with the most jitter.
	longestPoll = 4400 * ms
)

var leases = coordinationv1.Resource("leases")

// server keeps one Lease as the API server does.
type server struct {
	mu       sync.Mutex
	lease    *coordinationv1.Lease
	version  int
	watchers []*watch.RaceFreeFakeWatcher
}

func (srv *server) get() *coordinationv1.Lease {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	return srv.lease.DeepCopy()
}

func (srv *server) put(lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if srv.lease != nil && srv.lease.ResourceVersion != lease.ResourceVersion {
		return nil, apierrors.NewConflict(leases, lease.Name, errors.New("it has changed"))
	}
	srv.version++
	srv.lease = lease.DeepCopy()
	srv.lease.ResourceVersion = strconv.Itoa(srv.version)
	for _, w := range srv.watchers {
		w.Modify(srv.lease.DeepCopy())
	}
	return srv.lease.DeepCopy(), nil
}

func (srv *server) watch(context.Context) (watch.Interface, error) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	w := watch.NewRaceFreeFake()
	if srv.lease != nil {
		w.Add(srv.lease.DeepCopy())
	}
	srv.watchers = append(srv.watchers, w)
	return w, nil
}

// openWatchers waits until all is quiet.
func (srv *server) openWatchers() []*watch.RaceFreeFakeWatcher {
	synctest.Wait()
	srv.mu.Lock()
	defer srv.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(srv.watchers), (*watch.RaceFreeFakeWatcher).IsStopped)
}

// connection is one replica's way to the server.
type connection struct {
	coordinationclient.LeaseInterface
	server *server
	delay  time.Duration // of the reply to a write, which has taken effect by then
	cut    atomic.Bool
	// afterWrite, if set, runs when a write has taken effect, and may replace its reply.
	afterWrite atomic.Pointer[func() error]
	reads      atomic.Int32
}

func (c *connection) Leases(string) coordinationclient.LeaseInterface { return c }

func (c *connection) reach(ctx context.Context) error {
	if c.cut.Load() {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (c *connection) Get(ctx context.Context, name string, _ metav1.GetOptions) (*coordinationv1.Lease, error) {
	c.reads.Add(1)
	if err := c.reach(ctx); err != nil {
		return nil, err
	}
	if lease := c.server.get(); lease != nil {
		return lease, nil
	}
	return nil, apierrors.NewNotFound(leases, name)
}

func (c *connection) Create(ctx context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return c.Update(ctx, lease, metav1.UpdateOptions{})
}

func (c *connection) Update(ctx context.Context, lease *coordinationv1.Lease, _ metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	if err := c.reach(ctx); err != nil {
		return nil, err
	}
	lease, err := c.server.put(lease)
	if after := c.afterWrite.Load(); err == nil && after != nil {
		err = (*after)()
	}
	if err == nil && c.delay > 0 {
		err = sleep.For(ctx, c.delay)
	}
	return lease, err
}

// replica is an elector whose work ends when it is told to stop.
type replica struct {
	connection
	cfg                     election.Config
	log                     logtest.Log
	stop, exit              func()
	stopping                atomic.Bool
	ending                  chan election.Ending
	unsettled               atomic.Bool
	started, lostAt, stopBy atomic.Pointer[time.Time]
}

func (srv *server) join(t *testing.T, identity string, changes ...func(*replica)) *replica {
	r := &replica{connection: connection{server: srv}, ending: make(chan election.Ending, 1)}
	r.cfg = election.Config{
		Lock:  &resourcelock.LeaseLock{Client: &r.connection, LockConfig: resourcelock.ResourceLockConfig{Identity: identity}},
		Watch: srv.watch, LeaseDuration: 15 * s, RenewDeadline: 10 * s, RetryPeriod: 2 * s, Release: true, Log: r.log.Logger(),
	}
	for _, change := range changes {
		change(r)
	}
	elector, err := election.New(r.cfg)
	expect.NoError(t, err)
	work, endWork := context.WithCancel(context.Background())
	r.stop = func() {
		endWork()
		synctest.Wait()
	}
	ctx, exit := context.WithCancel(t.Context())
	r.exit = exit
	leaderWork := election.Work{
		Stopping:  func() bool { return r.stopping.Load() || work.Err() != nil },
		Start:     func() bool { return !r.stopping.Load() && r.started.CompareAndSwap(nil, new(time.Now())) },
		Ended:     work.Done(),
		Unsettled: r.unsettled.Load,
		Lost: func(stopBy time.Time) {
			r.stopBy.Store(&stopBy)
			r.lostAt.Store(new(time.Now()))
		},
	}
	go func() { r.ending <- elector.Run(ctx, leaderWork) }()
	synctest.Wait()
	return r
}

func (r *replica) leads() bool { return r.started.Load() != nil && r.lostAt.Load() == nil }

func timings(lease, renew, retry time.Duration) func(*replica) {
	return func(r *replica) { r.cfg.LeaseDuration, r.cfg.RenewDeadline, r.cfg.RetryPeriod = lease, renew, retry }
}

func TestOneStandbyTakesAReleasedLeaseAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &server{}
		all := []*replica{srv.join(t, "a"), srv.join(t, "b"), srv.join(t, "c"), srv.join(t, "d")}
		for left := slices.Clone(all); len(left) > 0; {
			time.Sleep(time.Minute)
			expect.Equal(t, "watches", len(srv.openWatchers()), len(left)-1)
			leader := slices.IndexFunc(left, (*replica).leads)
			left[leader].stop()
			left = slices.Delete(left, leader, leader+1)
			leaders := slices.DeleteFunc(slices.Clone(left), func(r *replica) bool { return !r.leads() })
			if len(leaders) != min(len(left), 1) {
				t.Fatalf("%d of %d replicas lead", len(leaders), len(left))
			}
		}
		for _, r := range all {
			if len(r.log.Errors())+len(r.log.Lines("Cannot watch")) > 0 {
				t.Errorf("a clean hand-over logged\n%s", &r.log)
			}
		}
	})
}

func TestStandbyPollsWhenItCannotWatch(t *testing.T) {
	for cause, broken := range map[string]election.WatchFunc{
		"custom": nil,
		"forbidden": func(context.Context) (watch.Interface, error) {
			return nil, apierrors.NewForbidden(leases, "orders", errors.New("no watch verb"))
		},
		"before its first event": func(context.Context) (watch.Interface, error) { return watch.NewEmptyWatch(), nil },
		"too old": func(context.Context) (watch.Interface, error) {
			w := watch.NewRaceFreeFake()
			w.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
			return w, nil
		},
	} {
		t.Run(cause, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				srv := &server{}
				old, next := srv.join(t, "old"), srv.join(t, "next", func(r *replica) { r.cfg.Watch = broken })
				time.Sleep(time.Hour)
				old.stop()
				time.Sleep(longestPoll)
				if !next.leads() || len(next.log.Lines("Cannot watch the lease", cause)) != 1 {
					t.Errorf("want a leader that has said once why it polls\n%s", &next.log)
				}
			})
		})
	}
}

func TestWatchThatEndsIsOpenedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &server{}
		old, next := srv.join(t, "old"), srv.join(t, "next")
		for range 10 {
			time.Sleep(30 * time.Minute)
			srv.openWatchers()[0].Stop()
		}
		if old.stop(); !next.leads() || len(next.log.Lines("Cannot watch")) > 0 {
			t.Errorf("want a leader that has not complained\n%s", &next.log)
		}
	})
}

func TestDeletionWakesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &server{}
		srv.join(t, "old")
		next := srv.join(t, "next")
		srv.openWatchers()[0].Delete(&coordinationv1.Lease{})
		synctest.Wait()
		expect.Equal(t, "reads", next.reads.Load(), 1)
	})
}

func TestWakingDoesNotCancelAWinner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &server{}
		r := srv.join(t, "slow", func(r *replica) { r.delay = s })
		srv.openWatchers()[0].Modify(&coordinationv1.Lease{}) // An old release arrives while the winning write is under way.
		time.Sleep(time.Minute)
		if !r.leads() || len(r.log.Lines("Attempting to acquire")) != 1 {
			t.Errorf("want one attempt that won\n%s", &r.log)
		}
	})
}

func TestLeaderThatIsCutOffStopsBeforeItsSuccessorStarts(t *testing.T) {
	for name, tc := range map[string]struct{ lease, renew, retry, delay time.Duration }{
		"the defaults":               {15 * s, 10 * s, 2 * s, 0},
		"short timings":              {4 * s, 3 * s, 500 * ms, 0},
		"a deadline near the expiry": {15 * s, 14 * s, 5 * s, 0},
		"slow replies":               {15 * s, 10 * s, 2 * s, 4 * s},
		"many renewals a second":     {2 * s, 1800 * ms, 50 * ms, 0},
		"a fraction of a second":     {1900 * ms, 1500 * ms, 100 * ms, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				srv, timed := &server{}, timings(tc.lease, tc.renew, tc.retry)
				old, next := srv.join(t, "old", timed, func(r *replica) { r.delay = tc.delay }), srv.join(t, "next", timed)
				time.Sleep(time.Minute + 990*ms)
				expect.Equal(t, "a connected leader leads", old.leads(), true)
				old.cut.Store(true)
				spec := srv.get().Spec
				expiry := spec.RenewTime.Add(time.Duration(*spec.LeaseDurationSeconds) * s)
				time.Sleep(time.Minute)

				order := []*time.Time{new(spec.RenewTime.Add(tc.renew)), old.lostAt.Load(), old.stopBy.Load(), &expiry, next.started.Load()}
				if slices.Contains(order, nil) || !slices.IsSortedFunc(order, func(a, b *time.Time) int { return a.Compare(*b) }) {
					t.Errorf("want the renew deadline, the loss, the stop, the expiry and the successor in that order: %v", order)
				}
			})
		})
	}
}

func TestWinThatIsReportedTooLateStartsNoWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := (&server{}).join(t, "slow", func(r *replica) { r.delay = 20 * s })
		time.Sleep(time.Minute)
		if r.started.Load() != nil || r.lostAt.Load() == nil {
			t.Errorf("started at %v, and lost at %v", r.started.Load(), r.lostAt.Load())
		}
	})
}

func TestUnsettledWriteDelaysTheSuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &server{}
		old, next := srv.join(t, "old"), srv.join(t, "next")
		old.unsettled.Store(true)
		old.stop()
		time.Sleep(2*s - ms)
		expect.Equal(t, "leads within a retry period", next.leads(), false)
		time.Sleep(2 * longestPoll)
		expect.Equal(t, "leads before the whole lease has passed", next.leads(), true)
	})
}

func TestRepeatedRenewalCountsFromItsFirstWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &server{}
		r := srv.join(t, "old")
		var writes atomic.Int32
		r.afterWrite.Store(new(func() error {
			if writes.Add(1) == 1 {
				time.Sleep(5 * s) // This is the timeout of the stock manager's client.
				return errors.New("the reply was lost")
			}
			r.cut.Store(true)
			return nil
		}))
		expect.Equal(t, "ending", <-r.ending, election.Lost)
		expect.Equal(t, "writes", writes.Load(), 2)
		if stopBy, expiry := r.stopBy.Load(), srv.get().Spec.RenewTime.Add(15*s); !stopBy.Before(expiry) {
			t.Errorf("the work may go on until %v, and the lease expires at %v", stopBy, expiry)
		}
	})
}

func TestLeaseIsRenewedThroughALongShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &server{}
		old, next := srv.join(t, "old"), srv.join(t, "next")
		old.stopping.Store(true)
		time.Sleep(time.Hour)
		if !old.leads() || next.leads() {
			t.Fatal("the lease changed hands before the work had ended")
		}
		old.stop()
		expect.Equal(t, "the successor leads at once", next.leads(), true)
	})
}

func TestWinAfterTheSignalIsGivenBackAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := &server{}
		late := srv.join(t, "late", func(r *replica) { r.delay, r.cfg.Release = s, false })
		late.stopping.Store(true)
		expect.Equal(t, "ending", <-late.ending, election.NeverLed)
		expect.Equal(t, "holder", *srv.get().Spec.HolderIdentity, "")
	})
}

func TestEndingSaysWhatBecameOfTheLease(t *testing.T) {
	for name, tc := range map[string]struct {
		standby, releaseOff bool
		end                 func(*replica)
		want                election.Ending
		holder              string
	}{
		"a standby":            {standby: true, end: func(r *replica) { r.stop() }, want: election.NeverLed, holder: "other"},
		"a standby's exit":     {standby: true, end: func(r *replica) { r.exit() }, want: election.NeverLed, holder: "other"},
		"a release":            {end: func(r *replica) { r.stop() }, want: election.Released},
		"no release is wanted": {releaseOff: true, end: func(r *replica) { r.stop() }, want: election.ReleaseOff, holder: "us"},
		"work that hangs":      {end: func(r *replica) { r.exit() }, want: election.WorkUnfinished, holder: "us"},
		"an unsettled write":   {end: func(r *replica) { r.unsettled.Store(true); r.stop() }, want: election.WriteUnsettled, holder: "us"},
		"a release that hangs": {end: func(r *replica) { r.cut.Store(true); r.stop() }, want: election.ReleaseFailed, holder: "us"},
		"no renewal":           {end: func(r *replica) { r.cut.Store(true) }, want: election.Lost, holder: "us"},
		"an unnoticed loss": {want: election.Lost, holder: "other", end: func(r *replica) {
			lease := r.server.get()
			lease.Spec.HolderIdentity = new("other")
			expect.Must(r.server.put(lease))
			r.stop()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				srv := &server{}
				if tc.standby {
					srv.join(t, "other")
				}
				r := srv.join(t, "us", func(r *replica) { r.cfg.Release = !tc.releaseOff })
				tc.end(r)
				expect.Equal(t, "ending", <-r.ending, tc.want)
				expect.Equal(t, "holder", *srv.get().Spec.HolderIdentity, tc.holder)
			})
		})
	}
}
