package manager_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

func TestEverythingStopsSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ctrl.Options{}, manager.Options{DrainDelay: new(time.Second)})
		queue, sink := r.addAlerts()
		get := r.addServer(func(_ http.ResponseWriter, req *http.Request) {
			if takes(2*time.Second)(req.Context()) == nil {
				_ = queue.Send("from a request") // its arrival is checked
			}
		})
		r.add(hook("cleanup", takes(2*time.Second)),
			worker{"everywhere", false, stopsIn(2 * time.Second)},
			worker{"leader", true, func(ctx context.Context) error {
				return errors.Join(stopsIn(2*time.Second)(ctx), queue.Send("from a runnable"))
			}})
		r.start().signal()

		time.Sleep(900 * time.Millisecond)
		expect.NoError(t, get())
		r.exitsCleanlyAfter(2900 * time.Millisecond)
		if got, want := sink.Values(), []string{"from a runnable", "from a request"}; !slices.Equal(got, want) {
			t.Errorf("delivered %q, want %q", got, want)
		}
		r.logsOnce("Shutdown summary", "hook cleanup: finished in 2s", "runnable leader: finished in 2s", "alerts: 2 accepted, 2 delivered")
	})
}

func TestDrainDelay(t *testing.T) {
	for _, tc := range []struct {
		name      string
		inCluster bool
		server    bool
		option    *time.Duration
		want      time.Duration
	}{
		{"none outside a cluster", false, true, nil, 0},
		{"half the ceiling in a cluster", true, true, nil, ceiling / 2},
		{"none without a server", true, false, nil, 0},
		{"none if the option says so", true, true, new(time.Duration(0)), 0},
		{"the option", false, true, new(2 * time.Second), 2 * time.Second},
	} {
		onFakeClock(t, tc.name, func(t *testing.T) {
			if tc.inCluster {
				enterPod(t)
			}
			r := newRig(t, ctrl.Options{}, manager.Options{DrainDelay: tc.option})
			if tc.server {
				r.addServer(http.NotFound)
			}
			r.start().signal().exitsCleanlyAfter(tc.want)
			r.logsOnce("Shutdown limits", `"drainDelay"="`+tc.want.String())
		})
	}
}

func TestForeignServerGetsTheDrainDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ctrl.Options{}, manager.Options{DrainDelay: new(2 * time.Second)})
		r.add(&crmanager.Server{Name: "debug", Server: &http.Server{}, Listener: memnet.Listen()})
		r.start().signal().exitsCleanlyAfter(2 * time.Second)
		r.wantOutcome("debug", manager.OutcomeFinished)
	})
}

func TestWhatHangsIsNamedAtTheCeiling(t *testing.T) {
	for name, add := range map[string]func(*rig){
		"stuck hook":     func(r *rig) { r.add(hook("stuck hook", hangs(r.t))) },
		"stuck runnable": func(r *rig) { r.add(worker{"stuck runnable", false, hangs(r.t)}) },
		"stuck leader":   func(r *rig) { r.add(worker{"stuck leader", true, hangs(r.t)}) },
		"orders": func(r *rig) {
			addController(r.t, r, options(reconciler(func(ctx context.Context) { _ = hangs(r.t)(ctx) })), "a")
		},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			r := newRig(t, ctrl.Options{}, manager.Options{})
			add(r)
			r.add(hook("quick", takes(time.Second)), worker{"bystander", false, stopsIn(0)})
			err := r.start().signal().exitsAfter(ceiling)
			if !errors.Is(err, flush.ErrCeilingExceeded) || !strings.Contains(err.Error(), `"`+name+`"`) {
				t.Errorf("Start returned %v", err)
			}
			r.wantOutcome(name, manager.OutcomeOverran)
			r.wantOutcome("quick", manager.OutcomeFinished)
			logged := r.log.Errors()
			if len(logged) != 1 || !strings.Contains(logged[0], ".hangs.") || strings.Contains(logged[0], "testing.tRunner") {
				t.Errorf("want one error, with the stuck goroutines alone: %q", logged)
			}
		})
	}
}

// neverSynced is a cache whose informers cannot list.
type neverSynced struct{ cache.Cache }

func (neverSynced) WaitForCacheSync(ctx context.Context) bool {
	<-ctx.Done()
	return false
}

func withCache(wrap func(cache.Cache) cache.Cache) ctrl.Options {
	return ctrl.Options{NewCache: func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
		c, err := cache.New(cfg, opts)
		return wrap(c), err
	}}
}

// A goroutine that spun would keep the fake clock from moving.
func TestHooksRunWhenTheCacheNeverSyncs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started := newMoment()
		r := newRig(t, withCache(func(c cache.Cache) cache.Cache { return neverSynced{c} }), manager.Options{})
		r.add(hook("cleanup", takes(time.Second)), worker{"needs the cache", false, started.mark}).start()
		time.Sleep(time.Minute)
		r.signal().exitsCleanlyAfter(time.Second)
		if happened(started) || happened(r.Elected()) {
			t.Error("runnables started without a cache")
		}
	})
}

func TestCacheIsBlamedOnlyIfItHadTimeToStop(t *testing.T) {
	const ceiling, cacheStop = 9 * time.Second, 5 * time.Millisecond
	for name, tc := range map[string]struct {
		send, stop       time.Duration
		lost, cacheNamed bool
	}{
		"the queue ends just before the ceiling": {ceiling - time.Millisecond, cacheStop, false, false},
		"the queue runs into the ceiling":        {time.Minute, cacheStop, true, false},
		"the cache hangs":                        {7 * time.Second, time.Minute, false, true},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			r := newRig(t, ctrl.Options{}, manager.Options{})
			alerts, sink := r.addAlerts()
			sink.SetDelay(tc.send)
			r.add(greedyCluster{worker{"remote", false, stopsIn(tc.stop)}, r.GetCache()}).start()
			// From the first call the queue learns that such a slow one does not hang.
			expect.NoError(t, alerts.Send("first"))
			time.Sleep(ceiling)
			expect.NoError(t, alerts.Send("last"))
			err := r.signal().exitsAfter(ceiling)
			_, lost := errors.AsType[*flush.AbandonedError](err)
			named := len(r.log.Errors("overran")) > 0
			if lost != tc.lost || named != tc.cacheNamed || (err != nil) != (lost || named) {
				t.Errorf("Start returned %v\n%s", err, r.log)
			}
			time.Sleep(time.Minute)
		})
	}
}

type brokenCache struct{ neverSynced }

func (brokenCache) Start(context.Context) error { return errBroken }

func TestCacheThatCannotStartIsAFailedStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := withCache(func(c cache.Cache) cache.Cache { return brokenCache{neverSynced{c}} })
		r := newRig(t, opts, manager.Options{RunHooksOnFailure: true}).add(hook("cleanup", takes(time.Second)))
		if err := r.start().exitsAfter(0); !errors.Is(err, errBroken) {
			t.Errorf("Start returned %v", err)
		}
		r.wantOutcome("cleanup", manager.OutcomeSkipped)
	})
}

func TestRunnableThatFailsLater(t *testing.T) {
	for name, tc := range map[string]struct {
		runHooks bool
		exit     time.Duration
		hook     manager.Outcome
	}{
		"requests finish, with no delay and no hooks": {false, 2 * time.Second, manager.OutcomeSkipped},
		"RunHooksOnFailure makes it the signal":       {true, 4 * time.Second, manager.OutcomeFinished},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			r := newRig(t, ctrl.Options{}, manager.Options{DrainDelay: new(3 * time.Second), RunHooksOnFailure: tc.runHooks})
			queue, sink := r.addAlerts()
			get := r.addServer(func(http.ResponseWriter, *http.Request) {
				time.Sleep(2 * time.Second)
				_ = queue.Send("late") // its arrival is checked
			})
			var cause error
			r.add(hook("cleanup", takes(time.Second)),
				worker{"fragile", false, func(ctx context.Context) error { return errors.Join(takes(time.Second)(ctx), errBroken) }},
				worker{"bystander", false, func(ctx context.Context) error {
					<-ctx.Done()
					cause = context.Cause(ctx)
					return ctx.Err()
				}})
			r.start()
			expect.NoError(t, get())
			if err := r.exitsAfter(tc.exit); !errors.Is(err, errBroken) || !strings.Contains(err.Error(), "fragile") {
				t.Errorf("Start returned %v", err)
			}
			if !errors.Is(cause, errBroken) || errors.Is(cause, manager.ErrShuttingDown) || len(sink.Values()) != 1 {
				t.Errorf("the cause was %v, and %q was delivered", cause, sink.Values())
			}
			r.wantOutcome("cleanup", tc.hook)
		})
	}
}

func TestFailedBindReturnsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refused := &net.OpError{Op: "listen", Net: "tcp", Err: errBroken}
		r := newRig(t, ctrl.Options{}, manager.Options{RunHooksOnFailure: true})
		r.add(hook("cleanup", takes(time.Second)), worker{"slow", false, hangs(t)},
			worker{"own listener", false, func(context.Context) error { return refused }})
		if err := r.start().exitsAfter(0); !errors.Is(err, refused) {
			t.Errorf("Start returned %v", err)
		}
		r.wantOutcome("cleanup", manager.OutcomeSkipped)
	})
}

func TestAdd(t *testing.T) {
	onFakeClock(t, "refuses nil, and nil state", func(t *testing.T) {
		r := newRig(t, ctrl.Options{}, manager.Options{})
		for _, bad := range []crmanager.Runnable{nil, (*flush.Runnable)(nil), flush.NewRunnable("empty", nil)} {
			if err := r.Add(bad); err == nil || !strings.Contains(err.Error(), "nil") {
				t.Errorf("Add(%T) returned %v", bad, err)
			}
		}
	})
	onFakeClock(t, "takes a hook after Start, and none after the signal", func(t *testing.T) {
		r := newRig(t, ctrl.Options{}, manager.Options{}).start()
		r.add(hook("in time", takes(time.Second))).signal()
		if err := r.Add(hook("too late", takes(0))); err == nil || !strings.Contains(err.Error(), "too late") {
			t.Errorf("Add returned %v", err)
		}
		r.exitsCleanlyAfter(time.Second)
	})
	onFakeClock(t, "runs a server once that is also the option", func(t *testing.T) {
		cleaned := newMoment() // a second mark would panic
		server := webhookserver.NewWithState(webhookserver.Options{PlainHTTP: true, Listener: memnet.Listen()}, flush.ShutdownFunc(cleaned.mark))
		r := newRig(t, ctrl.Options{WebhookServer: server}, manager.Options{})
		r.add(server, r.GetWebhookServer()).start().signal().exitsCleanlyAfter(0)
		if !happened(cleaned) {
			t.Error("the hook did not run")
		}
	})
	onFakeClock(t, "finds a hook behind a wrapper", func(t *testing.T) {
		r := newRig(t, ctrl.Options{}, manager.Options{})
		r.add(crmanager.RunnableFunc(hook("wrapped", takes(time.Second)).Start)).start().signal().exitsCleanlyAfter(time.Second)
		r.wantOutcome("wrapped", manager.OutcomeFinished)
	})
}

func TestSignalBeforeStartStillRunsHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started := newMoment()
		r := newRig(t, ctrl.Options{}, manager.Options{}).add(hook("cleanup", takes(time.Second)), worker{"leader", true, started.mark})
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		expect.NoError(t, r.Start(ctx))
		r.wantOutcome("cleanup", manager.OutcomeFinished)
		if happened(started) {
			t.Error("leader-only work started after the signal")
		}
	})
}

func TestMetricsFollowThePhase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, ctrl.Options{}, manager.Options{GracePeriod: 30 * time.Second}).add(hook("cleanup", takes(time.Second)))
		queue, sink := r.addAlerts()
		sink.SetDelay(3 * time.Second)
		wantPhase := func(want string) {
			t.Helper()
			for _, phase := range []string{"running", "draining", "flushing", "stopped"} {
				if got := metric(t, "lastcall_shutdown_phase", phase); (got == 1) != (phase == want) {
					t.Errorf("while %s, %s is %v", want, phase, got)
				}
			}
		}
		r.start()
		wantPhase("running")
		if got := metric(t, "lastcall_shutdown_ceiling_seconds", ""); got != 29 {
			t.Errorf("the ceiling is %v", got)
		}
		expect.NoError(t, queue.Send("slow"))
		r.signal()
		wantPhase("draining")
		time.Sleep(2 * time.Second)
		wantPhase("flushing")
		r.exitsCleanlyAfter(3 * time.Second)
		wantPhase("stopped")
	})
}
