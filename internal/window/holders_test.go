package window_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// Two windows hold one queue. The quick one ends long before the slow one's
// last request sends its message.
func TestSharedQueueClosesWithTheLastWindow(t *testing.T) {
	type queue = *flush.Queue[string]
	var none flush.NoState
	for name, c := range map[string]struct {
		states   func(queue) (quick, slow flush.AppShutdown)
		slowLate time.Duration // zero shares the context
	}{
		"state and context": {func(q queue) (_, _ flush.AppShutdown) { return q, q }, 0},
		"context alone":     {func(q queue) (_, _ flush.AppShutdown) { return q, none }, 0},
		"state alone":       {func(q queue) (_, _ flush.AppShutdown) { return q, q }, time.Hour},
		"two guards":        {func(q queue) (_, _ flush.AppShutdown) { return flush.Once(q), flush.AfterDrain(q) }, time.Hour},
		"one guard": {func(q queue) (_, _ flush.AppShutdown) {
			once := flush.Once(flush.ShutdownFunc(q.OnShutdown))
			return once, once
		}, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sink := &flushtest.Sink[string]{}
				sink.SetDelay(s)
				q, quick, slow := newQueue(t, sink), newRig(t), newRig(t)
				quickState, slowState := c.states(q)
				quick.state("app", quickState)
				slow.state("app", slowState)
				quick.server(0, func() { expect.Equal(t, "Send", q.Send("quick"), nil) })
				slow.server(5*s, func() { expect.Equal(t, "Send", q.Send("slow"), nil) })
				signal := signalAfter(t, s)
				slowSignal := signal
				if c.slowLate > 0 {
					slowSignal = signalAfter(t, c.slowLate)
				}

				var wg sync.WaitGroup
				wg.Go(func() {
					expect.Equal(t, "error", quick.run(signal).Err, nil)
					expect.Equal(t, "delivered when the quick one returns", len(sink.Values()), 1)
				})
				expect.Equal(t, "error", slow.run(slowSignal).Err, nil)
				wg.Wait()
				expect.Equal(t, "delivered", len(sink.Values()), 2)
				expect.Equal(t, "Send at the end", q.Send("too late"), flush.ErrClosed)
			})
		})
	}
}

func TestUnrelatedWindowDoesNotHoldAQueueOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, ours, other := newQueue(t, &flushtest.Sink[string]{}), newRig(t), newRig(t)
		ours.state("app", q)
		ours.state("nothing", flush.NoState{})
		other.state("nothing", flush.NoState{})
		var wg sync.WaitGroup
		wg.Go(func() { other.run(signalAfter(t, time.Hour)) })
		ours.run(signalAfter(t, s))
		expect.Equal(t, "Send", q.Send("too late"), flush.ErrClosed)
		wg.Wait()
	})
}

func TestDrainedWaitsForServersThatStopTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quick, slow, signal := newRig(t), newRig(t), signalAfter(t, s)
		quick.state("pool", flush.AfterDrain(flush.ShutdownFunc(func(context.Context) error {
			expect.Equal(t, "the pool closes at", quick.age(), 8*s)
			return nil
		})))
		slow.server(5*s, func() {})
		var wg sync.WaitGroup
		wg.Go(func() { slow.run(signal) })
		expect.Equal(t, "outcomes", outcomes(quick.run(signal)), "pool finished")
		wg.Wait()
	})
}
