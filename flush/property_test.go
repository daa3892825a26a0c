package flush_test

import (
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
)

// The seed is fixed; pass -rapid.seed to explore others.
func init() { _ = flag.Set("rapid.seed", "1") }

// chaos is a sink and a store that fail at random, and the truth about both.
type chaos struct {
	mu                  sync.Mutex
	random              *rand.Rand
	faultRate           float64
	delivered, rejected []int

	storeHangs, storeRefusals atomic.Int64
}

func (c *chaos) draw(n int) (fault bool, choice int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.random.Float64() < c.faultRate, c.random.IntN(n)
}

func (c *chaos) Deliver(ctx context.Context, batch []flush.Item[int]) (int, error) {
	fault, n := c.draw(len(batch))
	_, kind := c.draw(8)
	if fault && kind >= 4 {
		return misbehaviours[[]string{"hangs", "deaf", "no progress", "-1 and error"}[kind-4]](ctx, len(batch))
	}
	if err := sleep.For(ctx, time.Duration(kind)*100*time.Millisecond); err != nil {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	if fault {
		err = []error{
			flush.Permanent(errDown), errDown, flush.BadDestination(errDown), flush.RetryAfter(errDown, time.Duration(n)*time.Second),
		}[kind]
	} else {
		n++
	}
	if fault && kind == 0 {
		c.rejected = append(c.rejected, batch[n].Value)
	}
	for _, item := range batch[:n] {
		c.delivered = append(c.delivered, item.Value)
	}
	return n, err
}

func (c *chaos) around(ctx context.Context, _ string, apply func() error) error {
	switch fault, kind := c.draw(4); {
	case !fault:
		return apply()
	case kind == 0:
		c.storeHangs.Add(1)
		<-ctx.Done()
	default:
		c.storeRefusals.Add(1)
	}
	return errDown
}

func TestEveryMessageIsAccountedFor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, checkAccounts) })
}

func checkAccounts(t *rapid.T) {
	c := &chaos{
		random:    rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "faults"), 0)),
		faultRate: rapid.SampledFrom([]float64{0, 0.2, 0.6, 1}).Draw(t, "rate"),
	}
	store := newStore()
	opts := flush.QueueOptions{Capacity: rapid.IntRange(1, 50).Draw(t, "capacity"), Workers: rapid.IntRange(1, 3).Draw(t, "workers")}
	if rapid.Bool().Draw(t, "store") {
		opts.Store = store.through(c.around)
	}
	var log logtest.Log
	opts.Logger = log.Logger()
	q, _ := flush.NewQueue(queueName, c, opts)
	gaps := rapid.SliceOfN(rapid.SampledFrom([]time.Duration{0, 0, 0, 10, 300, 2000}), 0, 100).Draw(t, "gaps")
	signalAt := time.Duration(rapid.IntRange(0, 20_000).Draw(t, "signal")) * time.Millisecond
	drain := time.Duration(rapid.IntRange(0, 10_000).Draw(t, "drain")) * time.Millisecond

	var accepted []int
	var unbalanced []flush.Stats
	var sender sync.WaitGroup
	sender.Go(func() {
		for i, gap := range gaps {
			time.Sleep(gap * time.Millisecond)
			if q.Send(i) == nil {
				accepted = append(accepted, i)
			}
			if s := q.Stats(); s.Accepted != s.Delivered+s.Rejected+s.Parked+s.Abandoned+s.Pending {
				unbalanced = append(unbalanced, s)
			}
		}
	})
	time.Sleep(signalAt)
	took, err := stop(flush.ShutdownFunc(func(ctx context.Context) error {
		defer time.Sleep(drain)
		return q.OnShutdown(ctx)
	}))
	atExit := q.Stats()
	sender.Wait()
	pass(2 * time.Hour)

	next := &flushtest.Sink[int]{}
	successor, _ := flush.NewQueue(queueName, next, flush.QueueOptions{Store: store.plain()})
	pass(time.Minute)
	_, _ = stop(successor)

	s := q.Stats()
	atExit.Refused = s.Refused
	seen := slices.Sorted(slices.Values(slices.Concat(c.delivered, c.rejected, next.Values())))
	distinct := slices.Compact(slices.Clone(seen))
	// Messages are saved from the signal on. A store that is down at the exit keeps
	// those that were delivered meanwhile, but a few refusals are no excuse.
	storeWasDown := c.storeHangs.Load() > 0 || c.storeRefusals.Load() > 3
	untidy := storeWasDown && len(log.Lines("not tidied in time")) > 0
	for claim, holds := range map[string]bool{
		"the equation always holds":            len(unbalanced) == 0,
		"the stop fits the ceiling":            took <= ceiling+100*time.Millisecond,
		"the accounts are final at exit":       atExit == s && s.Pending == 0,
		"accepted and refused match Send":      s.Accepted == int64(len(accepted)) && s.Refused == int64(len(gaps)-len(accepted)),
		"delivered matches the sink":           s.Delivered == int64(len(c.delivered)),
		"rejected matches the sink":            s.Rejected == int64(len(c.rejected)),
		"parked matches the successor":         s.Parked == int64(len(next.Values())) || untidy && s.Parked < int64(len(next.Values())),
		"abandoned is in the error":            s.Abandoned == int64(abandoned(err)),
		"only abandoned messages are missing":  len(distinct) == len(accepted)-int(s.Abandoned),
		"no message has two fates":             len(distinct) == len(seen) || untidy,
		"one worker delivers in order of Send": opts.Workers > 1 || slices.IsSorted(c.delivered),
	} {
		if !holds {
			t.Errorf("not true: %s (%+v, %v, %v)", claim, s, took, err)
		}
	}
}
