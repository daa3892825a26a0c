package flush_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	proc "github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

func TestSignalAndWaits(t *testing.T) {
	run(t, "our own backoff is cut short", func(t *testing.T) {
		sink := failingSink[int](errDown)
		q := newQueue(t, sink, flush.QueueOptions{})
		send(t, q, 1)
		pass(time.Hour)
		sink.SetError(nil)
		took, err := stop(q)
		expect.Equal(t, "error", err, nil)
		expect.Equal(t, "took", took, 0)
	})
	run(t, "the service's wait is not", func(t *testing.T) {
		q := newQueue(t, failFirst(1, flush.RetryAfter(errDown, 6*time.Second)), flush.QueueOptions{})
		send(t, q, 1)
		pass(time.Second)
		took, err := stop(q)
		expect.Equal(t, "error", err, nil)
		expect.Equal(t, "took", took, 5*time.Second)
	})
	run(t, "nor is a send in flight", func(t *testing.T) {
		q := newQueue(t, slowSink[int](6*time.Second), flush.QueueOptions{})
		send(t, q, 1)
		pass(time.Second)
		took, err := stop(q)
		expect.Equal(t, "error", err, nil)
		expect.Equal(t, "took", took, 5*time.Second)
	})
	run(t, "a wait that cannot fit is not sat out", func(t *testing.T) {
		q := newQueue(t, failingSink[int](flush.RetryAfter(errDown, time.Minute)), flush.QueueOptions{})
		send(t, q, 1, 2)
		pass(time.Second)
		took, err := stop(q)
		expect.Equal(t, "took", took, 0)
		expect.Equal(t, "abandoned", abandoned(err), 2)
		expect.Equal(t, "blames the ceiling", errors.Is(err, flush.ErrCeilingExceeded), false)
		mentions(t, err, errDown.Error())
	})
}

func TestSlowCallIsNotTakenForHung(t *testing.T) {
	for timeLeft, call := range map[time.Duration]time.Duration{9 * time.Second: 5 * time.Second, 2 * time.Second: 1900 * time.Millisecond} {
		run(t, fmt.Sprint(call, " of ", timeLeft), func(t *testing.T) {
			q := newQueue(t, slowSink[int](call), flush.QueueOptions{})
			send(t, q, 1)
			ctx, cancel := context.WithTimeout(t.Context(), timeLeft)
			defer cancel()
			expect.NoError(t, q.OnShutdown(ctx))
		})
	}
	run(t, "nor is one that is as slow as the last", func(t *testing.T) {
		q := newQueue(t, slowSink[int](8*time.Second), flush.QueueOptions{})
		send(t, q, 1, 2)
		pass(8 * time.Second)
		_, err := stop(q)
		expect.NoError(t, err)
	})
}

func TestBestEffortQueueLeavesASilentDestination(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := newQueue(t, failingSink[int](err500), flush.QueueOptions{}), time.Now()
		window.PartOf(q).Queue.SetFeeder(proc.Feeder{SendWithheld: func() {}, BestEffort: true})
		send(t, q, 1)
		expect.NoError(t, flushtest.Shutdown(10*time.Minute, q))
		between(t, "took", time.Since(start), 10*time.Second, 10*time.Second+10*time.Millisecond)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 1, Abandoned: 1})
	})
}

func TestAbandonsAtTheCeilingWhateverTheSinkDoes(t *testing.T) {
	for _, name := range []string{"hangs", "deaf", "no progress", "-1 and error"} {
		run(t, name, func(t *testing.T) {
			var log logtest.Log
			q := newQueue(t, flush.SinkFunc[int](func(ctx context.Context, batch []flush.Item[int]) (int, error) {
				return misbehaviours[name](ctx, len(batch))
			}), flush.QueueOptions{Logger: log.Logger()})
			send(t, q, 1, 2, 3)
			synctest.Wait()
			took, err := stop(q)
			between(t, "took", took, ceiling, ceiling+20*time.Millisecond)
			expect.Equal(t, "abandoned", abandoned(err), 3)
			expect.Equal(t, "blames the ceiling", errors.Is(err, flush.ErrCeilingExceeded), true)
			expect.Equal(t, "lines", len(log.Errors("3 message(s) abandoned", "alerts")), 1)
			pass(2 * time.Hour)
			expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 3, Abandoned: 3})
		})
	}
}

func TestAbandoningGivesTheSinksLastRealError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := failingSink[int](errDown)
		sink.SetDelay(100 * time.Millisecond)
		time.AfterFunc(ceiling-time.Second, func() { sink.SetDelay(time.Hour) }) // The ceiling cancels the last call.
		q := newQueue(t, sink, flush.QueueOptions{})
		_, err := stop(flush.ShutdownFunc(func(ctx context.Context) error {
			return errors.Join(q.OnShutdown(ctx), q.Send(1))
		}))
		mentions(t, err, errDown.Error())
	})
}

func TestProgressAtTheCeilingIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, flush.SinkFunc[int](func(ctx context.Context, _ []flush.Item[int]) (int, error) {
			<-ctx.Done()
			return 1, ctx.Err() // The first call is cut as hung, and the ceiling ends the second.
		}), flush.QueueOptions{})
		send(t, q, 1, 2, 3)
		_, _ = stop(q)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 3, Delivered: 2, Abandoned: 1})
	})
}

func TestQueueStaysOpenForTheHookThatHandedItOver(t *testing.T) {
	flushtest.Check(t, grace, func(t *testing.T) flush.AppShutdown {
		q := newQueue(t, slowSink[string](time.Second), flush.QueueOptions{})
		return flush.ShutdownFunc(func(ctx context.Context) error {
			err := q.OnShutdown(ctx)
			_ = sleep.For(ctx, 3*time.Second)
			return errors.Join(err, q.Send("goodbye"))
		})
	})
}

func TestOnShutdownOutsideAWindow(t *testing.T) {
	run(t, "delivers the rest and closes", func(t *testing.T) {
		q := newQueue(t, slowSink[int](time.Second), flush.QueueOptions{})
		send(t, q, upTo(60)...)
		expect.Equal(t, "error", q.OnShutdown(context.Background()), nil)
		expect.Equal(t, "again", q.OnShutdown(context.Background()), nil)
		expect.Equal(t, "Send", q.Send(1), flush.ErrClosed)
		expect.Equal(t, "delivered", q.Stats().Delivered, 60)
	})
	run(t, "abandons when cancelled", func(t *testing.T) {
		q := newQueue(t, slowSink[int](time.Second), flush.QueueOptions{})
		send(t, q, upTo(5)...)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(2500*time.Millisecond, cancel)
		expect.Equal(t, "abandoned", abandoned(q.OnShutdown(ctx)), 3)
	})
	run(t, "takes what an earlier run has parked", func(t *testing.T) {
		store, sink := newStore(), &flushtest.Sink[int]{}
		park(t, store, upTo(50)...)
		q := newQueue(t, sink, flush.QueueOptions{Store: store.slow(always(50 * time.Millisecond)), Capacity: 10})
		send(t, q, 50)
		expect.NoError(t, q.OnShutdown(context.Background()))
		same(t, sorted(sink.Values()), upTo(51))
	})
	for name, c := range map[string]struct {
		store flush.Store
		took  time.Duration
		want  flush.Stats
	}{
		"no store":             {nil, time.Minute, flush.Stats{Accepted: 1, Abandoned: 1}},
		"a store":              {newStore().plain(), 10 * time.Second, flush.Stats{Accepted: 1, Parked: 1}},
		"a store that refuses": {newStore().failing("put", errDown), 70 * time.Second, flush.Stats{Accepted: 1, Abandoned: 1}},
	} {
		run(t, "leaves a dead destination with no deadline and "+name, func(t *testing.T) {
			q, start := newQueue(t, failingSink[int](err500), flush.QueueOptions{Store: c.store}), time.Now()
			send(t, q, 1)
			_ = q.OnShutdown(context.Background())
			expect.Equal(t, "took", time.Since(start), c.took)
			expect.Equal(t, "stats", q.Stats(), c.want)
		})
	}
	run(t, "parks before the deadline", func(t *testing.T) {
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: newStore().plain()})
		send(t, q, 1)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		expect.Equal(t, "error", q.OnShutdown(ctx), nil)
		expect.Equal(t, "context", ctx.Err(), nil)
		expect.Equal(t, "parked", q.Stats().Parked, 1)
	})
}

func TestQueueStartedAloneHasItsOwnCeiling(t *testing.T) {
	t.Setenv("LASTCALL_GRACE_PERIOD", "4\n")
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{})
		send(t, q, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start := time.Now()
		expect.Equal(t, "abandoned", abandoned(q.Start(ctx)), 1)
		expect.Equal(t, "took", time.Since(start).Truncate(time.Millisecond), time.Minute+3*time.Second)
		expect.Equal(t, "needs the lease", q.NeedLeaderElection(), false)
	})
}

func TestForgottenQueueGoesOnWorking(t *testing.T) {
	for name, store := range map[string]flush.Store{
		"no store": nil, "a store": newStore().plain(), "a store that refuses": newStore().failing("put", errDown), "a store that hangs": hangingStore(),
	} {
		run(t, name, func(t *testing.T) {
			sink := failingSink[int](errDown)
			q := newQueue(t, sink, flush.QueueOptions{Store: store})
			send(t, q, 1, 2)
			took, err := stop(flush.NoState{})
			expect.NoError(t, err)
			between(t, "took", took, time.Second, 3100*time.Millisecond)

			sink.SetError(nil)
			send(t, q, 3)
			expect.NoError(t, q.Flush(t.Context()))
			same(t, sink.Values(), []int{1, 2, 3})
		})
	}
}
