package manager_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/manager"
)

// lease is a Lease in memory, with the API server's optimistic locking.
type lease struct {
	mu      sync.Mutex
	record  resourcelock.LeaderElectionRecord
	version int
	latency time.Duration // of an answer to a write, which has landed by then
	down    bool
}

func newLease() *lease { return &lease{} }

func (l *lease) change(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

func (l *lease) giveTo(holder string) {
	l.change(func() {
		l.record = resourcelock.LeaderElectionRecord{HolderIdentity: holder, LeaseDurationSeconds: 3600}
		l.version++
	})
}

func (l *lease) wantHolder(t *testing.T, want string) {
	t.Helper()
	synctest.Wait()
	l.change(func() {
		if l.record.HolderIdentity != want {
			t.Errorf("at %s the holder is %q, want %q", time.Now().Format(time.TimeOnly), l.record.HolderIdentity, want)
		}
	})
}

func (l *lease) lock(identity string) *leaseLock { return &leaseLock{lease: l, identity: identity} }

// options renews every 2 s and gives up after 3 s, so that a loss fits into a window.
func (l *lease) options(identity string) ctrl.Options {
	return ctrl.Options{
		LeaderElection: true, LeaderElectionID: "orders", LeaderElectionResourceLockInterface: l.lock(identity),
		LeaderElectionReleaseOnCancel: true, RenewDeadline: new(3 * time.Second),
	}
}

// lossTakes is the time from a renewal until the elector gives up.
const lossTakes = 5 * time.Second

type leaseLock struct {
	*lease
	identity string
	seen     int
}

func (l *leaseLock) call(ctx context.Context, f func() error) (err error) {
	var down bool
	l.change(func() {
		if down = l.down; !down {
			err = f()
		}
	})
	if down {
		<-ctx.Done()
		return ctx.Err()
	}
	return err
}

func (l *leaseLock) Get(ctx context.Context) (record *resourcelock.LeaderElectionRecord, raw []byte, err error) {
	err = l.call(ctx, func() error {
		if l.seen = l.version; l.version == 0 {
			return apierrors.NewNotFound(schema.GroupResource{}, "orders")
		}
		record, raw = new(l.record), []byte(strconv.Itoa(l.version))
		return nil
	})
	return record, raw, err
}

func (l *leaseLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	var latency time.Duration
	err := l.call(ctx, func() error {
		if l.seen != l.version {
			return apierrors.NewConflict(schema.GroupResource{}, "orders", errBroken)
		}
		l.record, l.version, l.seen, latency = record, l.version+1, l.seen+1, l.latency
		return nil
	})
	if err == nil && latency > 0 {
		err = takes(latency)(ctx)
	}
	return err
}

func (l *leaseLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.Update(ctx, record)
}

func (*leaseLock) RecordEvent(string) {}
func (l *leaseLock) Identity() string { return l.identity }
func (*leaseLock) Describe() string   { return "system/orders" }

func TestLeaseIsReleasedWhenLeaderWorkHasReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := newLease()
		r := newRig(t, lease.options("old"), manager.Options{DrainDelay: new(4 * time.Second)})
		r.addServer(http.NotFound)
		r.add(worker{"leader", true, stopsIn(time.Second)}, worker{"everywhere", false, stopsIn(7 * time.Second)},
			hook("flush", takes(8*time.Second))).start().signal()

		time.Sleep(time.Second - time.Nanosecond)
		lease.wantHolder(t, "old")
		time.Sleep(time.Nanosecond)
		lease.wantHolder(t, "")
		if got := metric(t, "leader_election_master_status", "orders"); got != 0 {
			t.Errorf("the leader metric is %v after the release", got)
		}

		successor := newRig(t, lease.options("new"), manager.Options{}).start()
		r.exitsCleanlyAfter(8 * time.Second)
		lease.wantHolder(t, "new")
		if !happened(successor.Elected()) {
			t.Error("the successor does not lead")
		}
	})
}

func TestLeaseIsKept(t *testing.T) {
	onFakeClock(t, "while leader-only work hangs", func(t *testing.T) {
		lease := newLease()
		r := newRig(t, lease.options("old"), manager.Options{GracePeriod: time.Minute}).add(worker{"leader", true, hangs(t)}).start()
		standby := newRig(t, lease.options("new"), manager.Options{}).start()
		r.signal().overrunsAt(59 * time.Second)
		lease.wantHolder(t, "old")
		if happened(standby.Elected()) || len(r.log.Errors()) != 1 {
			t.Errorf("want one leader, and the runnable alone blamed\n%s", r.log)
		}
	})
	onFakeClock(t, "without LeaderElectionReleaseOnCancel", func(t *testing.T) {
		lease := newLease()
		opts := lease.options("old")
		opts.LeaderElectionReleaseOnCancel = false
		newRig(t, opts, manager.Options{}).start().signal().exitsCleanlyAfter(0)
		lease.wantHolder(t, "old")
	})
	onFakeClock(t, "by a successor that has it already", func(t *testing.T) {
		lease := newLease()
		r := newRig(t, lease.options("old"), manager.Options{}).add(worker{"leader", true, stopsIn(time.Second)}).start().signal()
		lease.giveTo("new")
		r.exitsCleanlyAfter(time.Second)
		lease.wantHolder(t, "new")
	})
}

func TestReleaseAgainstADeadAPIServerEndsAtTheCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := newLease()
		r := newRig(t, lease.options("old"), manager.Options{GracePeriod: 2 * time.Second}).start()
		lease.change(func() { lease.down = true })
		expect.NoError(t, r.signal().exitsAfter(1500*time.Millisecond))
		r.wantOutcome("system/orders", manager.OutcomeInterrupted)
	})
}

func TestStandbyRunsHooksAndNeverLeads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease, led := newLease(), newMoment()
		lease.giveTo("other")
		r := newRig(t, lease.options("standby"), manager.Options{})
		r.add(worker{"leader", true, led.mark}, hook("flush", takes(8*time.Second))).start().signal()
		lease.giveTo("")
		r.exitsCleanlyAfter(8 * time.Second)
		lease.change(func() {
			if lease.version != 2 || happened(led) || happened(r.Elected()) {
				t.Errorf("the standby wrote %+v, or led", lease.record)
			}
		})
	})
}

func TestLeaseWonAsTheSignalCameIsGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease, led := newLease(), newMoment()
		lease.latency = time.Second
		opts := lease.options("late")
		opts.LeaderElectionReleaseOnCancel = false
		r := newRig(t, opts, manager.Options{}).add(worker{"leader", true, led.mark}).start()
		lease.wantHolder(t, "late")
		r.signal().exitsCleanlyAfter(2 * time.Second)
		lease.wantHolder(t, "")
		if happened(led) || happened(r.Elected()) {
			t.Error("leader-only work started after the signal")
		}
	})
}

func TestLostLease(t *testing.T) {
	for name, tc := range map[string]struct {
		runHooks      bool
		leaderStopsIn time.Duration
		exit          time.Duration // after the loss
		hook          manager.Outcome
	}{
		"returns at once":                      {false, 0, 0, manager.OutcomeSkipped},
		"does not wait for leader-only work":   {false, time.Hour, 0, manager.OutcomeSkipped},
		"runs hooks if asked":                  {true, 500 * time.Millisecond, 2500 * time.Millisecond, manager.OutcomeFinished},
		"unless leader-only work goes on, too": {true, time.Hour, time.Second, manager.OutcomeSkipped},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			lease, cancelled := newLease(), make(chan time.Time, 1)
			r := newRig(t, lease.options("old"), manager.Options{RunHooksOnFailure: tc.runHooks})
			r.add(hook("cleanup", takes(2*time.Second)), worker{"leader", true, func(ctx context.Context) error {
				<-ctx.Done()
				if !errors.Is(context.Cause(ctx), manager.ErrShuttingDown) {
					cancelled <- time.Now()
				}
				_ = takes(tc.leaderStopsIn)(t.Context()) // cut short only by the end of the test
				return nil
			}}).start()
			lease.giveTo("new")
			if err := r.exitsAfter(lossTakes + tc.exit); err == nil || err.Error() != "leader election lost" {
				t.Errorf("Start returned %v", err)
			}
			if after := (<-cancelled).Sub(r.since); after != lossTakes {
				t.Errorf("leader-only work was cancelled after %s", after)
			}
			r.wantOutcome("cleanup", tc.hook)
			lease.wantHolder(t, "new")
		})
	}
}

func TestLostLeaseReportsWhatWasQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := newLease()
		r := newRig(t, lease.options("old"), manager.Options{})
		queue, sink := r.addAlerts()
		sink.SetError(errBroken)
		expect.NoError(t, queue.Send("stranded"))
		r.start()
		lease.giveTo("new")
		err := r.exitsAfter(lossTakes + 2*time.Second)
		if lost, ok := errors.AsType[*flush.AbandonedError](err); !ok || lost.Count != 1 || !strings.Contains(err.Error(), "leader election lost") {
			t.Errorf("Start returned %v", err)
		}
	})
}

func TestLeaseLostInMidWindowEndsAFinishingReconcile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := newLease()
		r := newRig(t, lease.options("old"), manager.Options{}).add(hook("cleanup", takes(7*time.Second)))
		ends := watchReconciles(r, manager.FinishInFlight[string], time.Hour, 0, "a")
		r.start().signal()
		lease.giveTo("new")
		if end := <-ends; end.at.Sub(r.since) != lossTakes || end.cause == nil || end.cause.Error() != "leader election lost" {
			t.Errorf("the reconcile ended after %s with %v", end.at.Sub(r.since), end.cause)
		}
		if err := r.exitsAfter(7 * time.Second); err == nil || err.Error() != "leader election lost" {
			t.Errorf("Start returned %v", err)
		}
		r.wantOutcome("cleanup", manager.OutcomeFinished)
	})
}

// addStranded adds a queue with a message that cannot be delivered.
func (r *rig) addStranded(store flush.Store) *rig {
	sink := &flushtest.Sink[string]{}
	sink.SetError(errBroken)
	queue := expect.Must(flush.NewQueue("alerts", sink, flush.QueueOptions{Store: store, Logger: r.log.Logger()}))
	expect.NoError(r.t, queue.Send("stranded"))
	return r.add(queue)
}

// stuckStore is empty, and never finishes a write.
type stuckStore struct{ flush.Store }

func (stuckStore) List(context.Context, string) ([]string, error) { return nil, nil }

func (stuckStore) Delete(context.Context, string, string) error { return flush.ErrNotFound }

func (stuckStore) Put(ctx context.Context, _, _ string, _ []byte) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestStartReturnsBeforeALostLeaseExpires(t *testing.T) {
	const duration = 4 * time.Second
	for name, signal := range map[string]bool{"in mid-shutdown": true, "with no signal": false} {
		onFakeClock(t, name, func(t *testing.T) {
			lease := newLease()
			opts := lease.options("old")
			opts.LeaseDuration, opts.RetryPeriod = new(duration), new(500*time.Millisecond)
			r := newRig(t, opts, manager.Options{}).add(worker{"leader", true, hangs(t)})
			if r.addStranded(stuckStore{}).start(); signal {
				r.signal()
			}
			time.Sleep(1200 * time.Millisecond)
			var expiry time.Time
			lease.change(func() { lease.down, expiry = true, lease.record.RenewTime.Add(duration) })

			<-r.done
			if early := time.Until(expiry); early < slack || early > time.Second {
				t.Errorf("Start returned %s before the lease expired", early)
			}
			expect.Error(t, r.err, "leader election lost")
			r.wantOutcome("leader", manager.OutcomeInterrupted)
		})
	}
}

type valueKey struct{}

// spyLock notes the value that each call's context has.
type spyLock struct {
	*leaseLock
	values []any
}

func (l *spyLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	l.values = append(l.values, ctx.Value(valueKey{}))
	return l.leaseLock.Update(ctx, record)
}

func (l *spyLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.Update(ctx, record)
}

func TestValuesOfStartReachTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := newLease()
		opts, lock := lease.options("old"), &spyLock{leaseLock: lease.lock("old")}
		opts.LeaderElectionResourceLockInterface = lock
		ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), valueKey{}, "tenant"), 3*time.Second)
		defer cancel()
		expect.NoError(t, newRig(t, opts, manager.Options{}).Start(ctx))
		lease.wantHolder(t, "")
		if len(lock.values) < 3 || slices.ContainsFunc(lock.values, func(v any) bool { return v != "tenant" }) {
			t.Errorf("taking, renewing and releasing the lease saw %v", lock.values)
		}
	})
}

func TestLeaderElectionConfigFillsTheSchemeAsStockDoes(t *testing.T) {
	for name, construct := range map[string]constructor{"stock": ctrl.NewManager, "ours": ours} {
		for _, elect := range []bool{true, false} {
			opts := newLease().options("old")
			opts.LeaderElection, opts.LeaderElectionConfig, opts.Scheme = elect, inMemory(hangingAPI), runtime.NewScheme()
			scheme := expect.Must(construct(inMemory(hangingAPI), opts)).GetScheme()
			if !scheme.IsGroupRegistered("") || !scheme.IsGroupRegistered("coordination.k8s.io") {
				t.Errorf("%s, with LeaderElection %t, registered only %v", name, elect, scheme.PrioritizedVersionsAllGroups())
			}
		}
	}
}
