package manager_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

// behaviours is what a program may rely on in either manager.
var behaviours = map[string]func(*live){
	"the builder's controller reconciles, and reads the cache": func(l *live) {
		seen := make(chan struct{}, 100)
		mgr := l.build(ctrl.Options{})
		expect.NoError(l.t, ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(
			reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				err := mgr.GetClient().Get(ctx, req.NamespacedName, &corev1.ConfigMap{})
				if err == nil {
					seen <- struct{}{}
				}
				return ctrl.Result{}, err
			})))
		l.start()
		l.createConfigMap("order")
		await(l.t, "a reconcile", seen)
	},
	"an added cluster serves reads once runnables start": func(l *live) {
		l.build(ctrl.Options{})
		l.createConfigMap("order")
		other, err := cluster.New(testenv.Config(l.t))
		expect.NoError(l.t, err)
		read := make(chan error, 1)
		l.add(other, worker{"reader", false, func(ctx context.Context) error {
			read <- other.GetClient().Get(ctx, l.key("order"), &corev1.ConfigMap{})
			return nil
		}})
		l.start()
		expect.NoError(l.t, await(l.t, "a read", read))
	},
	"an added cache needs the lease, and serves once it has it": func(l *live) {
		l.build(ctrl.Options{})
		l.createConfigMap("order")
		added, err := cache.New(testenv.Config(l.t), cache.Options{})
		expect.NoError(l.t, err)
		l.add(added)
		l.start()
		expect.Eventually(l.t, "a read", func() bool { return added.Get(l.t.Context(), l.key("order"), &corev1.ConfigMap{}) == nil })
	},
	"Add works after Start": func(l *live) {
		l.build(ctrl.Options{})
		l.start()
		await(l.t, "the election", l.mgr.Elected())
		for _, leader := range []bool{true, false} {
			started := newMoment()
			l.add(worker{"late", leader, started.mark})
			await(l.t, "a late runnable", started)
		}
	},
	"Start works once, and Add not after it": func(l *live) {
		l.build(ctrl.Options{})
		l.start()
		await(l.t, "the election", l.mgr.Elected())
		expect.NoError(l.t, l.stop())
		if l.mgr.Start(l.t.Context()) == nil || l.mgr.Add(worker{"late", false, sweep}) == nil {
			l.t.Error("a stopped manager took more work")
		}
	},
	"BaseContext gives runnables its values and its end": func(l *live) {
		type key struct{}
		base, cancel := context.WithCancel(context.WithValue(l.t.Context(), key{}, true))
		l.build(ctrl.Options{BaseContext: func() context.Context { return base }})
		contexts := make(chan context.Context, 1)
		l.add(worker{"reader", true, func(ctx context.Context) error {
			contexts <- ctx
			return sweep(ctx)
		}})
		l.start()
		ctx := await(l.t, "the runnable", contexts)
		cancel()
		if await(l.t, "the cancellation", ctx.Done()); ctx.Value(key{}) == nil {
			l.t.Error("the value is missing")
		}
	},
	"a runnable's error stops the manager": func(l *live) {
		l.build(ctrl.Options{})
		l.add(worker{"fragile", true, func(context.Context) error { return errBroken }})
		l.start()
		if await(l.t, "the end", l.done); !errors.Is(l.stop(), errBroken) {
			l.t.Errorf("Start returned %v", l.err)
		}
	},
	"the election options reach the Lease":       electionBehaviour,
	"LeaderElectionConfig is used for the Lease": leaderConfigBehaviour,
	"a custom lock is used, and a loss ends Start": func(l *live) {
		lease := newLease()
		opts := lease.options("custom")
		opts.RenewDeadline, opts.RetryPeriod = new(200*time.Millisecond), new(50*time.Millisecond)
		l.build(opts)
		l.start()
		await(l.t, "the election", l.mgr.Elected())
		lease.giveTo("other")
		if await(l.t, "the end", l.done); l.stop() == nil || l.err.Error() != "leader election lost" {
			l.t.Errorf("Start returned %v", l.err)
		}
	},

	"a nil config is refused":                                   nilConfigBehaviour,
	"LeaderElectionConfig registers its types in the scheme":    leaderSchemeBehaviour,
	"a cache added after Start is started and synced":           lateCacheBehaviour,
	"the values of Start's context reach the lock":              lockValuesBehaviour,
	"a context that has ended is a clean stop, and frees ports": endedContextBehaviour,
	"checks and metrics handlers are refused after Start":       lateChecksBehaviour,
	"a missing certificate is an error that os.IsNotExist sees": missingCertificateBehaviour,
	"a webhook can be registered once its certificate appears":  lateWebhookBehaviour,
	"WaitForCert lets readiness wait for the certificate":       earlyReadinessBehaviour,
	"a metrics port in use is an error from Start":              busyMetricsPortBehaviour,
	"a signal while a controller syncs is a clean stop":         syncingControllerBehaviour,
	"closed queues leave no goroutine, series or report entry":  closedQueuesBehaviour,
}

// stopBehaviours is what a program may rely on when either manager stops. They run on a fake clock.
var stopBehaviours = map[string]func(*testing.T, constructor){
	"what stopped work returns is no failure":         stoppedWorkBehaviour,
	"GracefulShutdownTimeout gives cleanup that long": longTimeoutBehaviour,
	"an overrun is context.DeadlineExceeded":          overrunBehaviour,
	"a failure and an overrun are both in the error":  failureAndOverrunBehaviour,
	"a deadline on Start's context is a clean stop":   deadlineBehaviour,
	"a source that is interrupted is no failure":      interruptedSourceBehaviour,
	"a warm-up's error stops the manager":             failedWarmupBehaviour,
}

var managers = map[string]constructor{"stock": ctrl.NewManager, "lastcall": ours}

func TestBothManagersBehaveAlike(t *testing.T) {
	for kind, construct := range managers {
		for name, behaviour := range behaviours {
			t.Run(name+"/"+kind, func(t *testing.T) { behaviour(newLive(t, construct)) })
		}
		for _, table := range []map[string]func(*testing.T, constructor){orderBehaviours, stopBehaviours} {
			for name, behaviour := range table {
				onFakeClock(t, name+"/"+kind, func(t *testing.T) { behaviour(t, construct) })
			}
		}
	}
}

// The stock manager passes these values on since controller-runtime v0.24, so
// the test compares the managers instead of stating the result.
func TestHealthChecksSeeStartsValuesAsOnTheStockManager(t *testing.T) {
	expect.Equal(t, "the value that a check sees",
		valueInHealthCheck(newLive(t, ours)), valueInHealthCheck(newLive(t, ctrl.NewManager)))
}

// These differences are deliberate, and docs/adopting.md lists them.
func TestHowTheManagersDiffer(t *testing.T) {
	type ending struct {
		took   time.Duration
		failed bool
	}
	for name, tc := range map[string]struct {
		timeout         *time.Duration
		run             func(context.Context) error
		stock, lastcall ending
	}{
		"a timeout of 0 is no setting":        {new(time.Duration), stopsIn(5 * time.Second), ending{0, false}, ending{5 * time.Second, false}},
		"a negative timeout is no setting":    {new(-time.Second), stopsIn(time.Minute), ending{time.Minute, false}, ending{ceiling, true}},
		"the default limit is 9 s, not 30 s":  {nil, stopsIn(time.Minute), ending{30 * time.Second, true}, ending{ceiling, true}},
		"a failure after the signal is shown": {nil, returnsAtSignal(errBroken), ending{0, false}, ending{0, true}},
	} {
		for kind, want := range map[string]ending{"stock": tc.stock, "lastcall": tc.lastcall} {
			onFakeClock(t, name+"/"+kind, func(t *testing.T) {
				mgr := offline(t, managers[kind], ctrl.Options{GracefulShutdownTimeout: tc.timeout}, worker{"cleanup", false, tc.run})
				took, err := runAndSignal(t, mgr)
				expect.Equal(t, "the end of Start", ending{took.Round(time.Second), err != nil}, want)
				time.Sleep(time.Minute) // for the runnable that was left behind
			})
		}
	}
}

// These differences are deliberate too.
func TestHowTheManagersErrorsDiffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errOf := func(construct constructor) error {
			return offline(t, construct, ctrl.Options{GracefulShutdownTimeout: new(3 * time.Second)},
				worker{"stuck", false, hangs(t)},
				worker{"fragile", false, func(context.Context) error {
					time.Sleep(time.Second)
					return errBroken
				}}).Start(t.Context())
		}
		stock, lastcall := errOf(ctrl.NewManager), errOf(ours)
		if _, ok := errors.AsType[utilerrors.Aggregate](stock); !ok || strings.Contains(stock.Error(), "fragile") {
			t.Errorf("the stock manager returned %#v", stock)
		}
		_, joined := lastcall.(interface{ Unwrap() []error }) // The outermost error is meant.
		if text := lastcall.Error(); !joined || !strings.Contains(text, `"fragile": broken`) || !strings.Contains(text, `"stuck" did not finish`) {
			t.Errorf("lastcall returned %q", text)
		}
	})
}

func TestBadLeaseTimingsAreRefusedByNewAndNotByStart(t *testing.T) {
	opts := newLease().options("us")
	opts.LeaseDuration, opts.RenewDeadline = new(15*time.Second), new(20*time.Second)
	stockErr := offline(t, ctrl.NewManager, opts).Start(t.Context())
	_, ourErr := ours(inMemory(hangingAPI), opts)
	for _, err := range []error{stockErr, ourErr} {
		if err == nil || !strings.Contains(err.Error(), "leaseDuration must be greater than renewDeadline") {
			t.Errorf("got %v", err)
		}
	}
}

// gatedCache syncs once its gate is closed.
type gatedCache struct {
	cache.Cache
	gate moment
}

func (c gatedCache) WaitForCacheSync(ctx context.Context) bool {
	select {
	case <-c.gate:
		return c.Cache.WaitForCacheSync(ctx)
	case <-ctx.Done():
		return false
	}
}

func electionBehaviour(l *live) {
	opts := l.electing()
	opts.LeaderElectionResourceLock, opts.LeaderElectionLabels = "leases", map[string]string{"team": "orders"}
	opts.LeaseDuration, opts.RenewDeadline, opts.RetryPeriod = new(42*time.Second), new(20*time.Second), new(50*time.Millisecond)
	l.build(opts)
	l.start()
	await(l.t, "the election", l.mgr.Elected())
	first := l.lease()
	if *first.Spec.LeaseDurationSeconds != 42 || first.Labels["team"] != "orders" {
		l.t.Errorf("the Lease is %+v", first)
	}
	if got := metric(l.t, "leader_election_master_status", l.namespace); got != 1 {
		l.t.Errorf("the leader metric is %v", got)
	}
	expect.Eventually(l.t, "a renewal", func() bool { return l.lease().ResourceVersion != first.ResourceVersion })
	l.awaitElectionEvent()
	expect.NoError(l.t, l.stop())
	if holder := l.holder(); holder != "" {
		l.t.Errorf("%s holds the Lease after the stop", holder)
	}
}

func leaderConfigBehaviour(l *live) {
	opts := l.electing()
	opts.LeaderElectionConfig = l.config
	l.config = rest.CopyConfig(l.config)
	l.config.Impersonate.UserName = "nobody"
	l.build(opts)
	l.start()
	await(l.t, "the election", l.mgr.Elected())
	l.awaitElectionEvent()
}

func (l *live) electing() ctrl.Options {
	return ctrl.Options{
		LeaderElection: true, LeaderElectionID: l.namespace, LeaderElectionNamespace: l.namespace, LeaderElectionReleaseOnCancel: true,
	}
}

func (l *live) lease() *coordinationv1.Lease {
	var lease coordinationv1.Lease
	expect.NoError(l.t, l.admin.Get(l.t.Context(), l.key(l.namespace), &lease))
	return &lease
}

func (l *live) holder() string { return ptr.Deref(l.lease().Spec.HolderIdentity, "") }

func (l *live) awaitElectionEvent() {
	expect.Eventually(l.t, "the election's Event", func() bool {
		var events corev1.EventList
		expect.NoError(l.t, l.admin.List(l.t.Context(), &events, client.InNamespace(l.namespace)))
		return len(events.Items) > 0 && events.Items[0].Reason == "LeaderElection"
	})
}
