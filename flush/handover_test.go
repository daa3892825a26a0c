package flush_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// sluggish is the time of a call to a busy API server.
func sluggish() time.Duration { return 70*time.Millisecond + rand.N(230*time.Millisecond) }

func TestSavedMessagesArriveWithin35SecondsOfAKill(t *testing.T) {
	for _, lifetime := range []time.Duration{0, 7 * time.Second, 8 * time.Second, time.Hour} {
		run(t, fmt.Sprint("after ", lifetime), func(t *testing.T) {
			t.Cleanup(func() { pass(time.Second) }) // for the slow store's last call
			store, p, down := newStore(), newProcess(immortal), failFirst(math.MaxInt, errDown)
			q := newQueue(t, down, flush.QueueOptions{Store: store.through(p.do)})
			next := &flushtest.Sink[int]{}
			newQueue(t, next, flush.QueueOptions{Store: store.slow(always(300 * time.Millisecond))})
			sent := time.Now()
			for i := range 31 { // the most that stay in blobs of their own
				send(t, q, i)
				expect.NoError(t, q.Sync(t.Context()))
			}
			pass(lifetime)
			p.kill()
			pass(35 * time.Second)
			same(t, next.Values(), upTo(31))
			expect.Equal(t, "ID", next.Items()[0].ID, down.first().ID)
			expect.Equal(t, "time", next.Items()[0].Time.Equal(sent), true)
			pass(10 * time.Second)
			expect.Equal(t, "blobs left", len(store.content()), 0)
		})
	}
}

func TestKillAtAnyStepLosesNothingThatSyncConfirmed(t *testing.T) {
	for step, reachedEnd := int64(1), false; !reachedEnd; step++ {
		run(t, fmt.Sprint("step ", step), func(t *testing.T) {
			store, p, first := newStore(), newProcess(step), slowSink[int](time.Second)
			q := newQueue(t, inProcess[int](p, first), flush.QueueOptions{Store: store.through(p.do)})
			confirmed := 0
			for ; confirmed < 34; confirmed++ { // enough for a merge
				if send(t, q, confirmed); q.Sync(t.Context()) != nil {
					break
				}
			}
			pass(20 * time.Second) // enough for heartbeats and a trim
			_, _ = stop(q)
			reachedEnd = !p.dead()

			second := pickUp[int](t, store, flush.QueueOptions{})
			pass(35 * time.Second)
			all := slices.Compact(sorted(append(first.Values(), second.Values()...)))
			same(t, all[:min(confirmed, len(all))], upTo(confirmed))
			expect.Equal(t, "blobs left", len(store.content()), 0)
		})
	}
}

func TestKillSoonAfterTheSignalLosesNothing(t *testing.T) {
	for name, hook := range map[string]func(context.Context, *flush.Queue[int]) error{
		"the hook hands the queue over": func(ctx context.Context, q *flush.Queue[int]) error { return q.OnShutdown(ctx) },
		"the hook is slow to": func(ctx context.Context, q *flush.Queue[int]) error {
			time.Sleep(5 * time.Second)
			return q.OnShutdown(ctx)
		},
	} {
		run(t, name, func(t *testing.T) {
			store, p := newStore(), newProcess(immortal)
			q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store.through(p.do)})
			send(t, q, upTo(5000)...)
			time.AfterFunc(2*time.Second, p.kill)
			_ = flushtest.Shutdown(30*time.Second, flush.ShutdownFunc(func(ctx context.Context) error {
				late := make(chan error)
				time.AfterFunc(time.Second, func() { late <- q.Send(5000) })
				defer func() { expect.Equal(t, "Send", <-late, nil) }()
				return hook(ctx, q)
			}))
			next := pickUp[int](t, store, flush.QueueOptions{})
			pass(35 * time.Second)
			same(t, next.Values(), upTo(5001))
		})
	}
}

func TestQueueThatIsMadeAfterTheSignalSavesToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		_, err := stop(flush.ShutdownFunc(func(ctx context.Context) error {
			time.Sleep(time.Second)
			q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store.plain()})
			send(t, q, 1)
			time.Sleep(time.Second)
			expect.Equal(t, "puts", store.count("put"), 1)
			return q.OnShutdown(ctx)
		}))
		expect.NoError(t, err)
	})
}

func TestQueueSavesWithinAFractionOfASecondOfTheSignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store.plain(), SyncAfter: time.Hour})
		send(t, q, 1)
		time.AfterFunc(300*time.Millisecond, func() { expect.Equal(t, "puts", store.count("put"), 1) })
		_, err := stop(q)
		expect.NoError(t, err)
	})
}

// backlogInBlobs parks 800 messages in 8 blobs.
func backlogInBlobs(t *testing.T) *memStore {
	store := newStore()
	for values := range slices.Chunk(upTo(800), 100) {
		park(t, store, values...)
		pass(time.Millisecond)
	}
	return store
}

func TestCleanRestartsOnASlowStoreMakeNoDuplicates(t *testing.T) {
	for _, refused := range []int64{0, 1, 2, 10, 17, 18, 25, 26, 27, 28} { // which call of each process the store refuses; 0 is none
		run(t, fmt.Sprint("refused call ", refused), func(t *testing.T) {
			store := backlogInBlobs(t)
			for restart := range 10 {
				var calls atomic.Int64
				q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store.through(func(_ context.Context, _ string, apply func() error) error {
					if time.Sleep(sluggish()); calls.Add(1) == refused {
						return errDown
					}
					return apply()
				})})
				pass(time.Duration(restart*restart) * 150 * time.Millisecond) // the signal meets each step of a claim
				_, err := stop(q)
				expect.NoError(t, err)
			}
			pass(time.Second)
			same(t, pickUp[int](t, store, flush.QueueOptions{}).Values(), upTo(800))
		})
	}
}

func TestDestinationThatReturnsAtTheSignalGetsNoDuplicates(t *testing.T) {
	for _, delay := range []time.Duration{0, 15 * time.Millisecond} { // all get through, or only some
		run(t, fmt.Sprint("each takes ", delay), func(t *testing.T) {
			store, sink := backlogInBlobs(t), failingSink[int](errDown)
			q := newQueue(t, sink, flush.QueueOptions{Store: store.slow(sluggish)})
			pass(time.Minute)
			sink.SetError(nil)
			sink.SetDelay(delay)
			_, err := stop(q)
			expect.NoError(t, err)
			pass(time.Second)
			same(t, append(sink.Values(), pickUp[int](t, store, flush.QueueOptions{}).Values()...), upTo(800))
		})
	}
}

func TestStoreThatReturnsLateInAShutdownIsStillTidied(t *testing.T) {
	for back := parkAt; back < ceiling-200*time.Millisecond; back += 20 * time.Millisecond {
		run(t, fmt.Sprint("after ", back), func(t *testing.T) {
			var down atomic.Bool
			store, sink := newStore(), slowSink[int](time.Second)
			q := newQueue(t, sink, flush.QueueOptions{Store: store.through(func(_ context.Context, _ string, apply func() error) error {
				if down.Load() {
					return errDown
				}
				return apply()
			})})
			for i := range 20 {
				send(t, q, i)
				expect.NoError(t, q.Sync(t.Context()))
			}
			down.Store(true)
			time.AfterFunc(back, func() { down.Store(false) })
			_, err := stop(q)
			expect.NoError(t, err)
			pass(30 * time.Second)
			same(t, append(sink.Values(), pickUp[int](t, store, flush.QueueOptions{}).Values()...), upTo(20))
		})
	}
}

func TestHoldingABacklogWritesItOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		park(t, store, slices.Repeat([]string{strings.Repeat("x", 1024)}, 4096)...)
		parked := store.written()
		q := newQueue(t, failingSink[string](errDown), flush.QueueOptions{Store: store.plain()})
		pass(10 * time.Minute)
		_, _ = stop(q)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 4096, Parked: 4096})
		atMost(t, "bytes written", store.written()-parked, parked+10<<10)
	})
}

func TestLongGracePeriodIsNotSatOut(t *testing.T) {
	const long = 600 * time.Second
	for name, c := range map[string]struct {
		sink  flush.Sink[int]
		store func() flush.Store
		took  time.Duration
		want  flush.Stats
	}{
		"a dead destination": {failingSink[int](errDown), newStore().plain, 10 * time.Second, flush.Stats{Accepted: 3, Parked: 3}},
		"a silent one":       {slowSink[int](time.Hour), newStore().plain, 10 * time.Second, flush.Stats{Accepted: 3, Parked: 3}},
		"a bad one":          {failingSink[int](flush.BadDestination(errDown)), newStore().plain, 10 * time.Second, flush.Stats{Accepted: 3, Parked: 3}},
		"with no store it gets all the time": {
			failingSink[int](flush.BadDestination(errDown)), func() flush.Store { return nil }, long - time.Second, flush.Stats{Accepted: 3, Abandoned: 3},
		},
		"but a slow one is waited for": {
			slowSink[int](4 * time.Second), newStore().plain, 12 * time.Second, flush.Stats{Accepted: 3, Delivered: 3},
		},
		"and so is a dead one, if the store refuses": {
			failingSink[int](errDown), func() flush.Store { return newStore().failing("put", errDown) }, long - 2*time.Second, flush.Stats{Accepted: 3, Abandoned: 3},
		},
	} {
		run(t, name, func(t *testing.T) {
			q := newQueue(t, c.sink, flush.QueueOptions{Store: c.store()})
			send(t, q, upTo(3)...)
			synctest.Wait()
			start := time.Now()
			_ = flushtest.Shutdown(long, q)
			between(t, "took", time.Since(start), c.took, c.took+min(c.took/100, time.Second))
			expect.Equal(t, "stats", q.Stats(), c.want)
		})
	}
}
