package webhookserver_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

// alone runs test with one plain server on a fake clock.
func alone(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig(webtest.InMemory(t, webtest.HTTP1))) })
}

func TestTheHookRunsAtTheSignal(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "2")
	alone(t, func(t *testing.T, r *rig) {
		var calls atomic.Int32
		r.build(flush.ShutdownFunc(func(ctx context.Context) error {
			calls.Add(1)
			if deadline, _ := ctx.Deadline(); ctx.Err() != nil || time.Until(deadline) != webtest.Ceiling {
				t.Errorf("the hook's context has error %v and %v left", ctx.Err(), time.Until(deadline))
			}
			return nil
		})).start()
		r.Client().PostLater("/sleep?for=63s")
		if webtest.Pass(time.Minute); calls.Load() != 0 {
			t.Error("the hook ran before the signal")
		}
		r.Signal()
		if webtest.Pass(0); calls.Load() != 1 {
			t.Error("the hook did not run at the signal")
		}
		r.WantExit(3 * time.Second)
	})
}

func TestExitTakesTheLongerOfDrainAndCleanup(t *testing.T) {
	for _, tc := range []struct{ drain, cleanup time.Duration }{{2, 5}, {5, 2}, {6, 6}} {
		alone(t, func(t *testing.T, r *rig) {
			r.build(flush.ShutdownFunc(func(context.Context) error {
				time.Sleep(tc.cleanup * time.Second)
				return nil
			})).start()
			later := r.Client().PostLater(fmt.Sprint("/sleep?for=", tc.drain*time.Second))
			webtest.Pass(0)
			r.Signal()
			(<-later).Want(t, 200, "slept")
			r.WantExit(max(tc.drain, tc.cleanup) * time.Second)
		})
	}
}

func TestABadHookIsReportedAndSparesTheDrain(t *testing.T) {
	cases := map[string]struct {
		hook    flush.ShutdownFunc
		want    string
		overran bool
	}{
		"obeys its context":   {func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, "did not finish within 9s", true},
		"swallows the cancel": {func(ctx context.Context) error { <-ctx.Done(); return nil }, "did not finish within 9s", true},
		"ignores its context": {func(context.Context) error { time.Sleep(webtest.Forever); return nil }, "did not finish within 9s", true},
		"fails":               {func(context.Context) error { return errors.New("disk full") }, "disk full", false},
		"panics":              {func(context.Context) error { panic("disk full") }, "panic: disk full", false},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			alone(t, func(t *testing.T, r *rig) {
				later := r.build(tc.hook).start().Client().PostLater("/sleep?for=2s")
				webtest.Pass(0)
				r.Signal()
				(<-later).Want(t, 200, "slept")
				expect.Error(t, r.Wait(), `hook "web"`, tc.want)
				if errors.Is(r.Err, flush.ErrCeilingExceeded) != tc.overran || len(r.Log.Errors("web", tc.want)) != 1 {
					t.Errorf("got %v, and the log:\n%s", r.Err, &r.Log)
				}
				if tc.overran {
					r.WantTook(webtest.Ceiling, webtest.Ceiling+100*time.Millisecond)
				} else {
					r.WantTook(2*time.Second, 2*time.Second+webtest.Prompt)
				}
				webtest.Pass(webtest.Forever)
			})
		})
	}
}

func mustNotRun(t *testing.T) flush.ShutdownFunc {
	return func(context.Context) error {
		t.Error("the hook ran without a signal")
		return nil
	}
}

func TestNoHookWhenTheServerDies(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "4")
	alone(t, func(t *testing.T, r *rig) {
		later := r.build(mustNotRun(t)).start().Client().PostLater("/sleep?for=2s")
		webtest.Pass(0)
		r.Signalled = time.Now()
		r.opts.Listener.Close()
		(<-later).Want(t, 200, "slept")
		expect.Error(t, r.Wait(), `server "web": accepting on memory`, "closed")
		r.WantTook(2*time.Second, 2*time.Second+webtest.Prompt)
	})
}

func TestBadSettingsFailBeforeAnythingServes(t *testing.T) {
	cases := map[string]struct {
		variable, value string
		state           flush.AppShutdown
		want            string
	}{
		"nil state":        {state: nil, want: "state is nil"},
		"nil pointer":      {state: (*app)(nil), want: "state is nil"},
		"nil inside Once":  {state: flush.Once(nil), want: "state is nil"},
		"grace period":     {budget.GracePeriodVar, "soon", mustNotRun(t), `LASTCALL_GRACE_PERIOD: "soon"`},
		"a negative delay": {budget.DrainDelayVar, "-1s", mustNotRun(t), `LASTCALL_DRAIN_DELAY: "-1s"`},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			if tc.variable != "" {
				t.Setenv(tc.variable, tc.value)
			}
			alone(t, func(t *testing.T, r *rig) {
				later := r.Client().PostLater("/sleep")
				webtest.Pass(0)
				expect.Error(t, r.build(tc.state).start().Wait(), tc.want)
				expect.Error(t, (<-later).Err, "dial")
			})
		})
	}
}

// app is state with a queue, whose sink takes a while.
type app struct {
	alerts *flush.Queue[string]
	hooks  atomic.Int32

	mu        sync.Mutex
	delivered []string
}

func newApp(t *testing.T) *app {
	a := &app{}
	var err error
	a.alerts, err = flush.NewQueue("alerts", flush.SinkFunc[string](func(_ context.Context, batch []flush.Item[string]) (int, error) {
		time.Sleep(100 * time.Millisecond)
		a.mu.Lock()
		defer a.mu.Unlock()
		a.delivered = append(a.delivered, batch[0].Value)
		return 1, nil
	}), flush.QueueOptions{Logger: logr.Discard()})
	expect.NoError(t, err)
	return a
}

func (a *app) OnShutdown(ctx context.Context) error {
	a.hooks.Add(1)
	return a.alerts.OnShutdown(ctx)
}

// order sends its message at the end of the time that the path gives.
func (a *app) order(w http.ResponseWriter, req *http.Request) {
	d, _ := time.ParseDuration(req.PathValue("after"))
	time.Sleep(d)
	fmt.Fprint(w, a.alerts.Send(d.String()))
}

func (a *app) wantDelivered(t *testing.T, want string) {
	t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	if got := strings.Join(a.delivered, " "); got != want {
		t.Errorf("delivered %q, want %q", got, want)
	}
}

func TestAMessageFromADrainingRequestArrives(t *testing.T) {
	alone(t, func(t *testing.T, r *rig) {
		a := newApp(t)
		server := webhookserver.NewWithState(r.opts, a)
		server.HandleFunc("POST /order/{after}", (*app).order)
		ctx, signal := context.WithTimeout(t.Context(), time.Second)
		defer signal()
		later := r.Client().PostLater("/order/3s")
		expect.NoError(t, server.Start(ctx))
		a.wantDelivered(t, "3s")
		(<-later).Want(t, 200, "<nil>")
	})
}

func TestTwoServersLoseNoMessage(t *testing.T) {
	same := func(a *app) (_, _ flush.AppShutdown) { return a, a }
	once := func(a *app) (_, _ flush.AppShutdown) { guarded := flush.Once(a); return guarded, guarded }
	cases := map[string]struct {
		states       func(*app) (_, _ flush.AppShutdown)
		shareContext bool
		hooks        int32
	}{
		"state":                   {same, false, 2},
		"state and context":       {same, true, 2},
		"state and context, Once": {once, true, 1},
		"state, Once":             {once, false, 1},
		"context":                 {func(a *app) (_, _ flush.AppShutdown) { return a, flush.NoState{} }, true, 1},
		"context, Once":           {func(a *app) (_, _ flush.AppShutdown) { return flush.Once(a), flush.NoState{} }, true, 1},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			alone(t, func(t *testing.T, quick *rig) {
				a, slow := newApp(t), newRig(webtest.InMemory(t, webtest.HTTP1))
				first, second := tc.states(a)
				quick.build(first).handle("/order/{after}", a.order)
				slow.build(second).handle("/order/{after}", a.order)
				ctx, cancel := context.WithCancel(context.Background())
				if quick.startWith(ctx, cancel); tc.shareContext {
					slow.startWith(ctx, cancel)
				} else {
					slow.start()
				}
				early, late := quick.Client().PostLater("/order/1s"), slow.Client().PostLater("/order/4s")
				webtest.Pass(0)
				quick.Signal()
				webtest.Pass(2 * time.Second)
				slow.Signal()

				expect.NoError(t, errors.Join(quick.Wait(), slow.Wait()))
				a.wantDelivered(t, "1s 4s")
				(<-early).Want(t, 200, "<nil>")
				(<-late).Want(t, 200, "<nil>")
				if a.hooks.Load() != tc.hooks {
					t.Errorf("the hook ran %d times, want %d", a.hooks.Load(), tc.hooks)
				}
			})
		})
	}
}

func TestADisabledServer(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "4")
	alone(t, func(t *testing.T, r *rig) {
		stateless := webhookserver.New(webhookserver.Options{Port: -1})
		expect.NoError(t, stateless.StartedChecker()(nil))
		expect.NoError(t, stateless.Start(context.Background()))

		ran := false
		r.opts = webhookserver.Options{Port: -1}
		r.build(flush.ShutdownFunc(func(context.Context) error { ran = true; return nil })).start()
		webtest.Pass(time.Minute)
		r.Signal()
		if r.WantExit(0); !ran {
			t.Error("the hook did not run")
		}
	})
}

func TestStateWithoutOnShutdownDoesNotCompile(t *testing.T) {
	// With the test's own flags, the dependencies are in the build cache.
	build := func(tags string) (string, error) {
		out, err := exec.CommandContext(t.Context(), "go", "build", raceFlag, "-tags="+tags, "./testdata/state").CombinedOutput()
		return string(out), err
	}
	if out, err := build("with_onshutdown"); err != nil {
		t.Fatalf("state with OnShutdown does not compile: %v\n%s", err, out)
	}
	if out, err := build(""); err == nil || !strings.Contains(out, "missing method OnShutdown") {
		t.Errorf("got %v, want a complaint about OnShutdown:\n%s", err, out)
	}
}
