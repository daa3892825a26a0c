package window_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/stats"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

func takes(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error { return sleep.For(ctx, d) }
}

func TestGoKeepsValuesAndOutlivesItsContext(t *testing.T) {
	type key struct{}
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.runnable("loop", func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(context.WithValue(ctx, key{}, "kept"), ms)
			defer cancel()
			flush.Go(ctx, "parent", func(ctx context.Context) error {
				expect.Equal(t, "the value", ctx.Value(key{}), "kept")
				expect.Equal(t, "the wait", sleep.For(ctx, 3*s), nil)
				flush.Go(ctx, "child", takes(2*s))
				return nil
			})
			return nil
		})
		result := r.run(signalAfter(t, s))
		expect.Equal(t, "error", result.Err, nil)
		expect.Equal(t, "took", result.Duration, 4*s)
		expect.Equal(t, "errors logged", len(r.log.Errors()), 0)
	})
}

func TestGoLogsAFailureAndStopsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		flush.Go(r.UntilSignal(), "errs", func(context.Context) error { return errBoom })
		flush.Go(r.UntilSignal(), "panics", func(context.Context) error { panic("oh no") })
		flush.Go(r.UntilSignal(), "exits", func(context.Context) error { runtime.Goexit(); return nil })
		flush.Go(r.UntilSignal(), "nil", nil)
		expect.Equal(t, "error", r.run(signalAfter(t, time.Minute)).Err, nil)
		expect.Equal(t, "it ran until the signal", r.age(), time.Minute)
		expect.Equal(t, "errors logged", len(r.log.Errors("Goroutine failed")), 4)
		expect.Equal(t, "the panic has its stack", len(r.log.Errors(`"name"="panics"`, "oh no", "goroutine_test.go")), 1)
	})
}

func TestGoroutinesThatOverrunAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for range 3 {
			flush.Go(r.UntilSignal(), "notify", func(ctx context.Context) error {
				<-ctx.Done()
				expect.Equal(t, "cause", context.Cause(ctx), flush.ErrCeilingExceeded)
				return ctx.Err()
			})
		}
		flush.Go(r.UntilSignal(), "notify", takes(2*s))
		flush.Go(r.UntilSignal(), "deaf", stuckInHook)
		result := r.run(signalAfter(t, s))
		expect.Error(t, result.Err, `goroutine "notify" did not finish within 9s: shutdown ceiling exceeded: 3 still running`, `"deaf"`)
		expect.Equal(t, "outcomes", outcomes(result), "deaf overran, notify overran")
		expect.Equal(t, "errors logged", len(r.log.Errors()), 2)
		time.Sleep(time.Hour)
	})
}

func TestAHooksGoroutineMayWaitForTheDrainAndStillSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		q := newQueue(t, flush.SinkFunc[string](func(context.Context, []flush.Item[string]) (int, error) { return 1, nil }))
		expect.NoError(t, r.Join(window.PartOf(q)))
		r.server(s, func() {})
		r.hook("cleanup", func(ctx context.Context) error {
			flush.Go(ctx, "later", func(ctx context.Context) error {
				<-flush.Drained(ctx)
				return errors.Join(sleep.For(ctx, s), q.Send("last"))
			})
			return nil
		})
		result := r.run(signalAfter(t, s))
		expect.Equal(t, "error", result.Err, nil)
		expect.Equal(t, "took", result.Duration, 4*s)
		expect.Equal(t, "delivered", q.Stats().Delivered, 1)
	})
}

func TestGoWithAForeignContextIsAPlainGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, finished := newRig(t), make(chan error, 2)
		r.runnable("careless", func(context.Context) error {
			guard.Detach() // Otherwise the drain would wait for them as for a go statement.
			for range cap(finished) {
				flush.Go(signalAfter(t, s), "lost", func(ctx context.Context) error {
					finished <- sleep.For(ctx, time.Minute)
					return nil
				})
			}
			return nil
		})
		r.hook("slow", takes(s))
		r.hook("fails", func(context.Context) error {
			flush.Go(context.Background(), "lost", func(context.Context) error { return errBoom })
			return nil
		})
		expect.Equal(t, "took", r.run(signalAfter(t, s)).Duration.Truncate(ms), s)
		expect.NoError(t, errors.Join(<-finished, <-finished))
		synctest.Wait()
		expect.Equal(t, "warnings", len(r.log.Lines("will not wait", `"name"="lost"`)), 1)
		expect.Equal(t, "errors logged", len(r.log.Errors("boom")), 1)
	})
}

func liveWindow(b *testing.B) context.Context {
	return window.New(window.Config{Log: new(logtest.Log).Logger, Values: b.Context()}).UntilSignal()
}

// BenchmarkGo compares flush.Go with a go statement and a WaitGroup, in turns.
func BenchmarkGo(b *testing.B) {
	const batch = 1000
	ctx := liveWindow(b)
	var wg sync.WaitGroup
	done := flush.ShutdownFunc(func(context.Context) error { wg.Done(); return nil })
	timed := func(start func()) float64 {
		began := time.Now()
		for range batch {
			wg.Add(1)
			start()
		}
		wg.Wait()
		return float64(time.Since(began))
	}
	var ratios []float64
	for b.Loop() {
		bare := timed(func() { go wg.Done() })
		ratios = append(ratios, timed(func() { flush.Go(ctx, "notify", done) })/bare)
	}
	b.ReportMetric(stats.Median(ratios), "x-bare-go")
}

// BenchmarkGoLeavesNothing measures the heap after 1,000,000 goroutines, each with
// a name of its own, have finished.
func BenchmarkGoLeavesNothing(b *testing.B) {
	const total, batch = 1_000_000, 1000
	ctx := liveWindow(b)
	var wg sync.WaitGroup
	heapAfter := func(n int) float64 {
		for i := range n {
			wg.Add(1)
			flush.Go(ctx, strconv.Itoa(i), func(context.Context) error { wg.Done(); return nil })
			if i%batch == 0 {
				wg.Wait()
			}
		}
		wg.Wait()
		runtime.GC()
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		return float64(memory.HeapAlloc)
	}
	before, after := heapAfter(50*batch), 0.0 // The runtime keeps some finished goroutines for reuse.
	for b.Loop() {
		after = heapAfter(total)
	}
	b.ReportMetric(max(after-before, 0)/total, "bytes-left/goroutine")
	runtime.KeepAlive(ctx)
}
