package window_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func TestAfterFlushRunsLastHoweverItIsWrapped(t *testing.T) {
	type state = flush.AppShutdown
	for name, wrap := range map[string]func(state) state{
		"alone":             flush.AfterFlush,
		"inside Once":       func(pool state) state { return flush.Once(flush.AfterFlush(pool)) },
		"around Once":       func(pool state) state { return flush.AfterFlush(flush.Once(pool)) },
		"inside AfterDrain": func(pool state) state { return flush.AfterDrain(flush.AfterFlush(pool)) },
		"around AfterDrain": func(pool state) state { return flush.AfterFlush(flush.AfterDrain(pool)) },
		"twice":             func(pool state) state { return flush.AfterFlush(flush.AfterFlush(pool)) },
		"called by a hook":  func(pool state) state { return flush.ShutdownFunc(flush.AfterFlush(pool).OnShutdown) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, sink := newRig(t), &flushtest.Sink[string]{}
				sink.SetDelay(s)
				q := newQueue(t, sink)
				r.state("pool", wrap(flush.ShutdownFunc(func(context.Context) error {
					expect.Equal(t, "the pool closes at", r.age(), 6*s)
					return errBoom
				})))
				r.hook("app", func(ctx context.Context) error {
					return errors.Join(q.OnShutdown(ctx), takes(4*s)(ctx), q.Send("last"))
				})
				result := r.run(signalAfter(t, s))
				expect.Equal(t, "error", result.Err.Error(), `hook "pool": boom`)
				expect.Equal(t, "outcomes", outcomes(result), "app finished, pool failed")
			})
		})
	}
}

func TestAfterFlushCutsTheWindowsThatItWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, other, signal := newRig(t), newRig(t), signalAfter(t, s)
		ours.state("pool", flush.AfterFlush(flush.ShutdownFunc(takes(0))))
		other.hook("slow", takes(time.Hour))
		var wg sync.WaitGroup
		wg.Go(func() { expect.Equal(t, "its outcomes", outcomes(other.run(signal)), "slow overran") })
		expect.Equal(t, "our outcomes", outcomes(ours.run(signal)), "pool finished")
		wg.Wait()
	})
}

func TestAfterFlushWaitsForWindowsThatStopTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quick, slow, signal := newRig(t), newRig(t), signalAfter(t, s)
		quick.state("pool", flush.AfterFlush(flush.ShutdownFunc(func(context.Context) error {
			expect.Equal(t, "the pool closes at", quick.age(), 6*s)
			return nil
		})))
		slow.hook("cleanup", takes(5*s))
		var wg sync.WaitGroup
		wg.Go(func() { slow.run(signal) })
		expect.Equal(t, "outcomes", outcomes(quick.run(signal)), "pool finished")
		wg.Wait()
	})
}

func TestAfterFlushOutsideAHookRunsAtOnce(t *testing.T) {
	err := flush.AfterFlush(flush.ShutdownFunc(func(context.Context) error { return errBoom })).OnShutdown(t.Context())
	expect.Equal(t, "error", err, errBoom)
}
