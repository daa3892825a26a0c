package window_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

const (
	s  = time.Second
	ms = time.Millisecond
)

var errBoom = errors.New("boom")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a window with a ceiling of 9 s and a drain delay of 2 s.
type rig struct {
	*window.Window
	t     *testing.T
	log   logtest.Log
	tasks []window.Task
	born  time.Time
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, born: time.Now()}
	r.Window = window.New(window.Config{Budget: budget.Budget{DrainDelay: new(2 * s)}, Log: r.log.Logger, Values: t.Context()})
	return r
}

func (r *rig) state(name string, state flush.AppShutdown) {
	if err := r.Join(window.StatePart(name, state)); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) hook(name string, f flush.ShutdownFunc) { r.state(name, f) }

// server adds a server that ends d after the drain delay, and then calls last.
func (r *rig) server(d time.Duration, last func()) {
	r.tasks = append(r.tasks, window.ForeignServer(window.Task{Name: "web", Run: func(ctx context.Context) error {
		<-ctx.Done()
		if sleep.For(window.UntilCut(ctx), d) == nil {
			last()
		}
		return nil
	}}))
}

func (r *rig) runnable(name string, f func(context.Context) error) {
	r.tasks = append(r.tasks, window.Task{Kind: window.Runnable, Name: name, Run: f})
}

func (r *rig) run(signal context.Context) window.Result {
	return r.Run(signal, func() {
		for _, task := range r.tasks {
			r.Go(r.UntilSignal(), task)
		}
	})
}

func (r *rig) age() time.Duration { return time.Since(r.born) }

func signalAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func outcomes(result window.Result) string {
	var all []string
	for _, task := range result.Tasks {
		all = append(all, fmt.Sprint(task.Name, " ", task.Outcome))
	}
	return strings.Join(all, ", ")
}

func newQueue(t *testing.T, sink flush.Sink[string]) *flush.Queue[string] {
	q, err := flush.NewQueue("alerts", sink, flush.QueueOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return q
}

func TestExitTakesTheLongerOfDrainAndCleanup(t *testing.T) {
	for _, cleanup := range []time.Duration{s, 5 * s, 8 * s} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.server(3*s, func() {})
			r.hook("cleanup", func(ctx context.Context) error {
				expect.Equal(t, "the hook starts at", r.age(), time.Minute)
				return sleep.For(ctx, cleanup)
			})
			result := r.run(signalAfter(t, time.Minute))
			expect.Equal(t, "error", result.Err, nil)
			expect.Equal(t, "took", result.Duration, max(cleanup, 5*s))
			expect.Equal(t, "errors logged", len(r.log.Errors()), 0)
			expect.Equal(t, "summaries", len(r.log.Lines("Shutdown summary", "hook cleanup: finished in "+cleanup.String())), 1)
		})
	}
}

func stuckInHook(context.Context) error { time.Sleep(time.Hour); return nil }

func TestBadHooksAreNamedAndStopNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.server(6*s, func() {})
		r.hook("panics", func(context.Context) error { panic("oh no") })
		r.hook("exits", func(context.Context) error { runtime.Goexit(); return nil })
		r.hook("errs", func(context.Context) error { return errBoom })
		r.hook("cancels", func(context.Context) error { return context.Canceled })
		r.hook("deaf", stuckInHook)
		r.hook("swallows", func(ctx context.Context) error {
			<-ctx.Done()
			expect.Equal(t, "Err", ctx.Err(), context.DeadlineExceeded)
			expect.Equal(t, "cause", context.Cause(ctx), flush.ErrCeilingExceeded)
			return nil
		})
		r.hook("good", func(ctx context.Context) error { return sleep.For(ctx, 8*s) })
		result := r.run(signalAfter(t, s))

		expect.Equal(t, "took", result.Duration, 9*s+10*ms)
		expect.Equal(t, "outcomes", outcomes(result),
			"web finished, panics failed, exits failed, errs failed, cancels failed, deaf overran, swallows overran, good finished")
		expect.Equal(t, "causes", errors.Is(result.Err, errBoom) && errors.Is(result.Err, flush.ErrCeilingExceeded), true)
		for _, name := range []string{"panics", "exits", "errs", "cancels", "deaf", "swallows"} {
			expect.Equal(t, name+" in the error", strings.Contains(result.Err.Error(), `hook "`+name+`"`), true)
			expect.Equal(t, name+" in the log", len(r.log.Errors(`"name"="`+name+`"`)), 1)
		}
		expect.Equal(t, "only its own line has the stuck stack", len(r.log.Errors("stuckInHook")), 1)
		expect.Equal(t, "and that is the right one", len(r.log.Errors(`"name"="deaf"`, "stuckInHook")), 1)
		time.Sleep(time.Hour)
	})
}

// The ceiling and a hook's deadline are two timers, which fire in any order.
func TestAHookThatReturnsAtItsDeadlineHasOverrun(t *testing.T) {
	for range 300 {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.hook("slow", func(ctx context.Context) error {
				<-ctx.Done()
				expect.Equal(t, "Err", ctx.Err(), context.DeadlineExceeded)
				return nil
			})
			expect.Equal(t, "outcomes", outcomes(r.run(signalAfter(t, s))), "slow overran")
		})
	}
}

func TestFailureDrainsAndDeliversWithoutHooksOrDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, sink := newRig(t), &flushtest.Sink[string]{}
		sink.SetDelay(s)
		q := newQueue(t, sink)
		expect.Equal(t, "Join", r.Join(window.PartOf(q)), nil)
		r.server(3*s, func() { _ = q.Send("late") })
		r.hook("cleanup", func(context.Context) error { t.Error("the hook ran"); return nil })
		r.runnable("dies", func(context.Context) error { time.Sleep(s); return errBoom })
		r.runnable("bystander", func(ctx context.Context) error {
			<-ctx.Done()
			expect.Equal(t, "cause", context.Cause(ctx), errBoom)
			return context.Cause(ctx)
		})
		result := r.run(t.Context())
		expect.Equal(t, "error", result.Err.Error(), `runnable "dies": boom`)
		expect.Equal(t, "took", result.Duration, 4*s)
		expect.Equal(t, "outcomes", outcomes(result), "web finished, dies failed, bystander finished, cleanup skipped")
		expect.Equal(t, "delivered", len(sink.Values()), 1)
	})
}

func TestSignalDuringAFailureStartsTheHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.server(5*s, func() {})
		r.hook("cleanup", func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			expect.Equal(t, "time left", time.Until(deadline), 7*s)
			return nil
		})
		time.AfterFunc(s, func() { r.Fail(errBoom) })
		result := r.run(signalAfter(t, 3*s))
		expect.Equal(t, "error", result.Err, errBoom)
		expect.Equal(t, "outcomes", outcomes(result), "web finished, cleanup finished")
	})
}

func TestRunnableThatSeesTheSignalFirstIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		signal, send := context.WithCancel(t.Context())
		r.hook("cleanup", func(context.Context) error { return nil })
		r.runnable("eager", func(context.Context) error { send(); return signal.Err() })
		result := r.run(signal)
		expect.Equal(t, "error", result.Err, nil)
		expect.Equal(t, "outcomes", outcomes(result), "eager finished, cleanup finished")
	})
}

func TestAbortWaitsOnlyForTheQueueAndReportsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, sink := newRig(t), &flushtest.Sink[string]{}
		sink.SetDelay(5 * s)
		q := newQueue(t, sink)
		expect.Equal(t, "Join", errors.Join(r.Join(window.PartOf(q)), q.Send("lost")), nil)
		r.runnable("deaf", stuckInHook)
		time.AfterFunc(s, func() { r.Abort(errBoom) })
		result := r.run(t.Context())
		expect.Equal(t, "took", result.Duration, 2*s)
		expect.Error(t, result.Err, "boom\n"+`queue "alerts": 1 message(s) abandoned: boom`)
		expect.Equal(t, "logged with the window's logger", len(r.log.Errors("1 message(s) abandoned")), 1)
		time.Sleep(time.Hour)
	})
}

func TestOpenWindowCanOnlyShrink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, sink := newRig(t), &flushtest.Sink[string]{}
		sink.SetDelay(time.Hour)
		q := newQueue(t, sink)
		r.server(0, func() { expect.Equal(t, "the delay ends at", r.age(), s+750*ms) })
		r.hook("slow", func(ctx context.Context) error {
			_ = errors.Join(q.Send("lost"), q.OnShutdown(ctx))
			r.Revise(func(b *budget.Budget) { b.Pod = time.Minute })
			expect.Equal(t, "ceiling", r.Limits().Ceiling, 9*s)
			r.Revise(func(b *budget.Budget) { b.Deletion = 2 * s })
			<-ctx.Done()
			expect.Equal(t, "cause", context.Cause(ctx), flush.ErrCeilingExceeded)
			return nil
		})
		result := r.run(signalAfter(t, s))
		expect.Equal(t, "took", result.Duration, 1500*ms)
		expect.Equal(t, "abandoned", q.Stats().Abandoned, 1)
		expect.Equal(t, "Join after the signal", r.Join(window.StatePart("late", q)), window.ErrOpened)
	})
}
