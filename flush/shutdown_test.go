package flush_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func TestRunnableAloneRunsItsHookAtTheSignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ranAt, deadline time.Time
		r := flush.NewRunnable("traces", flush.ShutdownFunc(func(ctx context.Context) error {
			ranAt = time.Now()
			deadline, _ = ctx.Deadline()
			return errors.Join(ctx.Err(), errDown)
		}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		signal, _ := ctx.Deadline()
		err := r.Start(ctx)

		expect.Equal(t, "ran after the signal", ranAt.Sub(signal), 0)
		expect.Equal(t, "deadline", deadline.Sub(signal), ceiling)
		expect.Equal(t, "error", err.Error(), `hook "traces": service is down`)
		expect.Equal(t, "needs the lease", r.NeedLeaderElection(), false)
	})
}

func TestBadRunnableFailsAtOnce(t *testing.T) {
	for _, state := range []flush.AppShutdown{
		nil, flush.ShutdownFunc(nil), (*flush.Queue[int])(nil), flush.Once(nil), flush.Once(flush.AfterDrain(flush.ShutdownFunc(nil))),
	} {
		mentions(t, flush.NewRunnable("traces", state).Start(t.Context()), "traces", "state is nil")
	}
	mentions(t, flush.NewRunnable("", flush.NoState{}).Start(t.Context()), "name is empty")
	t.Setenv("LASTCALL_GRACE_PERIOD", "soon")
	mentions(t, flush.NewRunnable("traces", flush.NoState{}).Start(t.Context()), "LASTCALL_GRACE_PERIOD", "soon")
}

func TestOnce(t *testing.T) {
	for name, end := range map[string]func() error{
		"service is down": func() error { return errDown },
		"panic: boom":     func() error { panic("boom") },
	} {
		run(t, "every caller gets "+name, func(t *testing.T) {
			calls, start := 0, time.Now()
			once := flush.Once(flush.ShutdownFunc(func(context.Context) error {
				calls++
				time.Sleep(time.Second)
				return end()
			}))
			var wg sync.WaitGroup
			for range 5 {
				wg.Go(func() {
					mentions(t, once.OnShutdown(t.Context()), name)
					expect.Equal(t, "waited", time.Since(start), time.Second)
				})
			}
			wg.Wait()
			expect.Equal(t, "calls", calls, 1)
		})
	}
	run(t, "a later caller keeps its own context", func(t *testing.T) {
		once := flush.Once(flush.ShutdownFunc(func(context.Context) error { <-t.Context().Done(); return nil }))
		go func() { _ = once.OnShutdown(t.Context()) }()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		expect.Equal(t, "error", once.OnShutdown(ctx), context.DeadlineExceeded)
	})
}

func TestAfterDrainRunsAtOnceOutsideAHook(t *testing.T) {
	state := flush.AfterDrain(flush.ShutdownFunc(func(context.Context) error { return errDown }))
	expect.Equal(t, "error", state.OnShutdown(t.Context()), errDown)
}
