package manager_test

import (
	"context"
	"errors"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/serve"
)

// releasedAt checks, on a manager that has just been signalled, when its lease goes.
func (l *lease) releasedAt(t *testing.T, want time.Duration) {
	t.Helper()
	time.Sleep(want - time.Millisecond)
	l.wantHolder(t, "old")
	time.Sleep(slack)
	l.wantHolder(t, "")
}

// saver is a runnable that also has an OnShutdown.
type saver struct {
	worker
	flush.ShutdownFunc
}

func TestLeaseWaitsForLeaderWorkThatIsNotKnownToHaveEnded(t *testing.T) {
	leaves := func(work func(context.Context) error) worker {
		return worker{"leader", true, func(ctx context.Context) error {
			go func() { _ = work(ctx) }()
			return nil
		}}
	}
	for name, tc := range map[string]struct {
		add      func(*rig)
		released time.Duration
		reason   string
	}{
		"behind Elected":           {func(r *rig) { r.Elected() }, 5 * time.Second, "Elected"},
		"a goroutine that ends":    {func(r *rig) { r.add(leaves(stopsIn(3 * time.Second))) }, 3 * time.Second, "a goroutine"},
		"a goroutine that goes on": {func(r *rig) { r.add(leaves(hangs(r.t))) }, 5 * time.Second, "a goroutine"},
		"a goroutine of OnShutdown": {func(r *rig) {
			r.add(&saver{worker{"leader", true, stopsIn(0)}, func(ctx context.Context) error {
				flush.Go(ctx, "save", takes(3*time.Second))
				return nil
			}})
		}, 3 * time.Second, "a goroutine"},
		"a runnable's OnShutdown": {func(r *rig) { r.add(&saver{worker{"leader", true, stopsIn(time.Second)}, takes(time.Second)}) }, 2 * time.Second, ""},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			lease := newLease()
			r := newRig(t, lease.options("old"), manager.Options{}).add(hook("slow", takes(5*time.Second)))
			tc.add(r)
			r.start().signal()
			lease.releasedAt(t, tc.released)
			r.exitsCleanlyAfter(5 * time.Second)
			if tc.reason != "" {
				r.logsOnce("The lease is kept", tc.reason)
			}
		})
	}
}

func TestLeaseIsReleasedBeforeTheCeilingUnderALongReconcile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := newLease()
		r := newRig(t, lease.options("old"), manager.Options{GracePeriod: 30 * time.Second})
		watchReconciles(r, manager.FinishInFlight[string], 38*time.Second, 0, "a")
		r.start().signal()
		lease.releasedAt(t, 24*time.Second)
		r.exitsCleanlyAfter(24 * time.Second)
		r.wantOutcome("orders", manager.OutcomeInterrupted)
	})
}

func TestALeaseThatGoesLastStillGetsItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := newLease()
		r := newRig(t, lease.options("old"), manager.Options{GracePeriod: 30 * time.Second}).add(hook("deaf", hangs(t)))
		r.Elected()
		expect.Error(t, r.start().signal().exitsAfter(26500*time.Millisecond), `hook "deaf" did not finish`)
		lease.wantHolder(t, "")
	})
}

func TestARunnableThatIsLateOnlyForTheReserveIsNoError(t *testing.T) {
	for _, leader := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			lease := newLease()
			r := newRig(t, lease.options("old"), manager.Options{GracePeriod: 30 * time.Second}).add(worker{"slow", leader, stopsIn(26 * time.Second)})
			if !leader {
				r.Elected() // It may then be leader work too.
			}
			r.start().signal()
			lease.releasedAt(t, 26*time.Second)
			expect.NoError(t, r.exitsAfter(26*time.Second))
			r.wantOutcome("slow", manager.OutcomeOverran)
		})
	}
}

func TestAReleasedLeaseKeepsNoReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, newLease().options("old"), manager.Options{}).add(worker{"everywhere", false, stopsIn(8 * time.Second)})
		r.start().signal().exitsCleanlyAfter(8 * time.Second)
	})
}

func TestFinishInFlightLeavesALoopRunningUntilTheSignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ended := newRig(t, ctrl.Options{}, manager.Options{}), make(chan error, 1)
		addController(t, r, options(manager.FinishInFlight(reconciler(func(ctx context.Context) {
			go func() { <-ctx.Done(); ended <- context.Cause(ctx) }()
		}))), "a")
		r.start()
		time.Sleep(time.Hour)
		expect.Equal(t, "loops that ended early", len(ended), 0)
		r.signal().exitsCleanlyAfter(0)
		expect.Equal(t, "the cause", <-ended, manager.ErrShuttingDown)
	})
}

func TestTheReportSaysWhatBecameOfTheLease(t *testing.T) {
	for want, tc := range map[string]struct {
		outcome manager.Outcome
		before  func(*rig, *lease)
	}{
		"lost":          {manager.OutcomeFailed, func(r *rig, l *lease) { r.start(); l.giveTo("new"); <-r.done }},
		"leader's work": {manager.OutcomeInterrupted, func(r *rig, _ *lease) { r.add(worker{"leader", true, hangs(r.t)}).start() }},
	} {
		onFakeClock(t, want, func(t *testing.T) {
			lease := newLease()
			r := newRig(t, lease.options("old"), manager.Options{})
			tc.before(r, lease)
			<-r.signal().done
			r.wantOutcome("system/orders", tc.outcome)
			for _, p := range r.Report().Participants {
				if p.Kind == "lease" && !strings.Contains(p.Detail, want) {
					t.Errorf("the detail is %q", p.Detail)
				}
			}
		})
	}
}

func TestTheAlertAboutALostLeaseArrives(t *testing.T) {
	for name, tc := range map[string]struct {
		work     func(*testing.T) func(context.Context) error
		delivery time.Duration
		arrives  bool
	}{
		"when the work returns":       {func(*testing.T) func(context.Context) error { return stopsIn(0) }, 1500 * time.Millisecond, true},
		"when it hangs":               {hangs, 500 * time.Millisecond, true},
		"but not past the lease then": {hangs, 1500 * time.Millisecond, false},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			lease, sink := newLease(), &flushtest.Sink[string]{}
			sink.SetDelay(tc.delivery)
			alerts := expect.Must(flush.NewQueue("alerts", sink, flush.QueueOptions{}))
			opts := lease.options("old")
			opts.RenewDeadline = new(11 * time.Second) // The lease is then given up 2 s before it expires.
			r := newRig(t, opts, manager.Options{}).add(flush.NewRunnable("state", alerts), worker{"leader", true, tc.work(t)},
				flush.OnFailure(func(_ context.Context, cause error) { _ = alerts.Send(cause.Error()) })).start()
			lease.change(func() { lease.down = true })
			<-r.done
			expect.Error(t, r.err, "leader election lost")
			expect.Equal(t, "the alert has arrived", strings.Join(sink.Values(), "") == "leader election lost", tc.arrives)
			expect.Equal(t, "the process left before the lease expired", r.took < 15*time.Second, true)
			expect.NoError(t, alerts.OnShutdown(t.Context()))
		})
	}
}

func TestAfterALostLeaseQueuesAcceptAsLongAsTheProcessLives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease := newLease()
		r := newRig(t, lease.options("old"), manager.Options{})
		alerts, sink := r.addAlerts()
		r.add(worker{"everywhere", false, func(ctx context.Context) error {
			<-ctx.Done()
			// The API hangs, so this Event holds the exit.
			r.GetEventRecorderFor("orders").Event(numberedPod("shop", 1), corev1.EventTypeNormal, "Stopping", "") //nolint:staticcheck // Either recorder does.
			time.AfterFunc(time.Second, func() { expect.NoError(t, alerts.Send("late")) })
			return nil
		}}).start()
		lease.giveTo("new")
		expect.Error(t, r.exitsAfter(lossTakes+2*time.Second), "leader election lost")
		expect.Equal(t, "delivered", len(sink.Values()), 1)
	})
}

func TestOnShutdownOfARunnableThatNeverStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease, saved := newLease(), newMoment()
		lease.giveTo("other")
		part := &saver{worker{"rows", true, stopsIn(0)}, saved.mark}
		r := newRig(t, lease.options("standby"), manager.Options{}).add(part, flush.NewRunnable("hook", part))
		r.start().signal().exitsCleanlyAfter(0)
		expect.Equal(t, "it saved", happened(saved), false)
		r.wantOutcome("hook", manager.OutcomeSkipped)
	})
}

func TestASignalDuringTheStartNamesTheHooksThatRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		saved := newMoment()
		r := newRig(t, ctrl.Options{}, manager.Options{})
		r.add(greedyCluster{worker{"remote", false, stopsIn(0)}, neverSynced{}},
			hook("plain", takes(0)), &saver{worker{"rows", false, stopsIn(0)}, saved.mark})
		r.start().signal().exitsCleanlyAfter(0)
		r.logsOnce("the start has not finished", `"hooks"=["plain"]`)
		expect.Equal(t, "the part that never started has saved", happened(saved), false)
	})
}

func TestTheWebhookServerListensUntilTheRunnablesHaveEnded(t *testing.T) {
	for name, write := range map[string]func(func()){"in Start": func(f func()) { f() }, "in a goroutine": func(f func()) { go f() }} {
		onFakeClock(t, name, func(t *testing.T) {
			r := newRig(t, ctrl.Options{}, manager.Options{DrainDelay: new(2 * time.Second)})
			get, written := r.addServer(http.NotFound), errors.New("it was not tried")
			r.add(worker{"leader", true, func(ctx context.Context) error {
				_ = stopsIn(6500 * time.Millisecond)(ctx)
				write(func() { time.Sleep(500 * time.Millisecond); written = get() })
				return nil
			}})
			r.start().signal().exitsCleanlyAfter(7 * time.Second)
			expect.NoError(t, written)
		})
	}
}

func TestARunnableThatHangsIsNotBlamedOnTheWebhookServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ctrl.Options{}, manager.Options{})
		r.addServer(http.NotFound)
		r.add(worker{"deaf", true, hangs(t)}).start().signal().overrunsAt(ceiling)
		r.wantOutcome("web", manager.OutcomeFinished)
	})
}

// plainCache is a cache.Cache that only runs.
type plainCache struct {
	cache.Cache
	worker
}

func (c plainCache) Start(ctx context.Context) error { return c.worker.Start(ctx) }

func TestCachesAndBackendsOutliveWhatUsesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease, stopped := newLease(), make(chan time.Time, 2)
		lease.giveTo("other")
		run := func(ctx context.Context) error { <-ctx.Done(); stopped <- time.Now(); return nil }
		r := newRig(t, lease.options("standby"), manager.Options{}).add(plainCache{worker: worker{"cache", false, run}},
			serve.Backend(worker{"backend", true, run}), worker{"front", false, stopsIn(time.Second)}, hook("slow", takes(3*time.Second)))
		r.start().signal().exitsCleanlyAfter(3 * time.Second)
		expect.Equal(t, "the backend stops at", (<-stopped).Sub(r.since).Truncate(slack), time.Second)
		expect.Equal(t, "the cache stops at", (<-stopped).Sub(r.since).Truncate(slack), 3*time.Second)
	})
}

func TestAnInformerThatAReconcileStartedIsNoWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The API hangs, so the informer waits inside an HTTP client.
		client := expect.Must(kubernetes.NewForConfig(inMemory(hangingAPI))).CoreV1().RESTClient()
		informer := toolscache.NewSharedInformer(
			toolscache.NewFilteredListWatchFromClient(client, "pods", "shop", func(*metav1.ListOptions) {}), &corev1.Pod{}, 0)
		expect.Must(informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{}))
		r := newRig(t, newLease().options("old"), manager.Options{})
		addController(t, r, options(reconciler(func(context.Context) { go informer.RunWithContext(t.Context()) })), "a")
		r.start().signal().exitsCleanlyAfter(0)
		expect.Equal(t, "unprotected", len(r.Report().Unprotected), 0)
		r.logsOnce("Shutdown summary", `"clean"=true`)
	})
}

func TestTheManagerDoesNotKeepAClosedQueueAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ctrl.Options{}, manager.Options{}).start()
		tenant, _ := r.addAlerts()
		ref := weak.Make(tenant)
		expect.NoError(t, tenant.OnShutdown(t.Context()))
		synctest.Wait()
		runtime.GC()
		expect.Equal(t, "the queue has been collected", ref.Value() == nil, true)
	})
}

func TestTheManagerNamesWhatAReconcileLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ctrl.Options{}, manager.Options{})
		addController(t, r, options(reconciler(func(context.Context) { go outliveTheManager(t) })), "a", "b")
		r.start().signal().exitsCleanlyAfter(time.Second)
		got, want := r.Report().Unprotected, manager.UnprotectedReport{Kind: "goroutine", Name: "manager_test.outliveTheManager", Count: 2}
		if len(got) != 1 || got[0] != want || r.Report().Outcome != manager.OutcomeFinished {
			t.Errorf("the report is %+v", r.Report())
		}
	})
}

func outliveTheManager(t *testing.T) { <-t.Context().Done() }
