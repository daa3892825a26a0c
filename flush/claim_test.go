package flush_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
)

func TestRunningQueuePicksUpSoonAndIdlesCheaply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, sink := newStore(), &flushtest.Sink[int]{}
		q := newQueue(t, sink, flush.QueueOptions{Store: store.plain()})
		pass(time.Minute)
		expect.Equal(t, "a listing every 4 to 5 s", store.count("list") >= 12 && store.count("list") <= 16, true)
		expect.Equal(t, "other calls", store.count("get")+store.count("put")+store.count("delete"), 0)

		park(t, store, upTo(3)...)
		pass(5 * time.Second)
		same(t, sink.Values(), upTo(3))
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 3, Delivered: 3})
	})
}

func TestBacklogLargerThanTheClaimantArrivesInPortions(t *testing.T) {
	// A stored message takes 67 to 70 bytes here.
	for opts, portion := range map[flush.QueueOptions]int64{{Capacity: 1}: 1, {Capacity: 10}: 5, {MaxBytes: 1}: 1, {MaxBytes: 1000}: 7} {
		run(t, fmt.Sprint(opts.Capacity, " messages ", opts.MaxBytes, " bytes"), func(t *testing.T) {
			store, sink := newStore(), slowSink[int](time.Second)
			park(t, store, upTo(100)...)
			opts.Store = store.plain()
			q := newQueue(t, sink, opts)
			var most int64
			for range 101 {
				pass(time.Second)
				most = max(most, q.Stats().Pending)
			}
			expect.Equal(t, "the most pending, which is half the bound", most, portion)
			same(t, sink.Values(), upTo(100))
			expect.Equal(t, "blobs left", len(store.content()), 0)
		})
	}
}

func TestCompetingReplicasDeliverEachMessageOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, sink := newStore(), slowSink[int](20*time.Second) // slow enough to need renewals
		for i := range 10 {
			park(t, store, 3*i, 3*i+1, 3*i+2)
		}
		slow := store.through(func(_ context.Context, _ string, apply func() error) error {
			time.Sleep(10 * time.Millisecond) // so that all put their copies before any deletes
			return apply()
		})
		for range 4 {
			newQueue(t, sink, flush.QueueOptions{Store: slow})
		}
		pass(time.Hour)
		same(t, slices.Sorted(slices.Values(sink.Values())), upTo(30))
		expect.Equal(t, "blobs left", len(store.content()), 0)
	})
}

func TestStoppingClaimantGivesBackWhatIsUndone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, first := newStore(), slowSink[int](700*time.Millisecond)
		park(t, store, upTo(100)...)
		q := newQueue(t, first, flush.QueueOptions{Store: store.plain(), Capacity: 60})
		pass(time.Second)
		_, err := stop(q)
		expect.Equal(t, "error", err, nil)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 31, Delivered: 12, Parked: 19})
		same(t, append(first.Values(), pickUp[int](t, store, flush.QueueOptions{}).Values()...), upTo(100))
	})
}

func TestStoppingReplicaClaimsNothing(t *testing.T) {
	for _, handedOver := range []bool{true, false} {
		run(t, fmt.Sprint("handed over: ", handedOver), func(t *testing.T) {
			elsewhere, store := newStore(), newStore()
			park(t, elsewhere, 1)
			q := newQueue(t, &flushtest.Sink[int]{}, flush.QueueOptions{Store: store.plain()})
			_, _ = stop(flush.ShutdownFunc(func(ctx context.Context) error {
				if handedOver {
					_ = q.OnShutdown(ctx)
				}
				for key, blob := range elsewhere.content() {
					_ = store.plain().Put(ctx, queueName, key, blob)
				}
				time.Sleep(7 * time.Second)
				return nil
			}))
			expect.Equal(t, "accepted", q.Stats().Accepted, 0)
			same(t, slices.Sorted(maps.Keys(store.content())), slices.Sorted(maps.Keys(elsewhere.content())))
		})
	}
}

func TestClaimantThatDiesAtAnyStepLosesNothing(t *testing.T) {
	for step := range int64(40) {
		run(t, fmt.Sprint("at step ", step), func(t *testing.T) {
			store := newStore()
			park(t, store, upTo(4)...)
			p, first := newProcess(step), slowSink[int](4*time.Second)
			newQueue(t, inProcess[int](p, first), flush.QueueOptions{Store: store.through(p.do)})
			pass(17 * time.Second)
			p.kill()

			second := pickUp[int](t, store, flush.QueueOptions{})
			pass(35 * time.Second)
			all := slices.Sorted(slices.Values(append(first.Values(), second.Values()...)))
			same(t, slices.Compact(all), upTo(4))
			expect.Equal(t, "blobs left", len(store.content()), 0)
		})
	}
}

func TestLostAnswersLoseNothing(t *testing.T) {
	for lost := range int64(8) {
		run(t, fmt.Sprint("call ", lost), func(t *testing.T) {
			store, sink := newStore(), slowSink[int](5*time.Second)
			park(t, store, upTo(4)...)
			var calls atomic.Int64
			newQueue(t, sink, flush.QueueOptions{Store: store.through(func(_ context.Context, op string, apply func() error) error {
				if err := apply(); op == "list" || calls.Add(1) != lost+1 {
					return err
				}
				return errDown
			})})
			pass(5 * time.Minute)
			same(t, sink.Values(), upTo(4))
			expect.Equal(t, "blobs left", len(store.content()), 0)
		})
	}
}

func TestWithoutDeletePermissionNothingPilesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, sink := newStore(), &flushtest.Sink[int]{}
		park(t, store, upTo(10)...)
		before := len(store.content())
		for range 4 {
			var log logtest.Log
			q := newQueue(t, sink, flush.QueueOptions{Store: store.failing("delete", errors.New("forbidden")), Logger: log.Logger()})
			pass(10*time.Minute - time.Second)
			expect.Equal(t, "a line a minute", len(log.Errors("forbidden")), 10)
			_, _ = stop(q)
		}
		expect.Equal(t, "blobs", len(store.content()), before)
		same(t, append(sink.Values(), pickUp[int](t, store, flush.QueueOptions{}).Values()...), upTo(10))
	})
}

func TestBacklogThatHasFilledTheStoreIsDelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var puts atomic.Int64
		store, sink := backlogInBlobs(t), slowSink[int](10*time.Millisecond)
		newQueue(t, sink, flush.QueueOptions{Store: store.through(func(_ context.Context, op string, apply func() error) error {
			if op == "put" {
				puts.Add(1)
				return errors.New("disk full")
			}
			return apply()
		})})
		pass(time.Minute)
		same(t, sink.Values(), upTo(800))
		expect.Equal(t, "blobs left", len(store.content()), 0)
		atMost(t, "puts", int(puts.Load()), 50)
	})
}

func TestOwnerWhoseClockWasAheadHoldsNoLongerThanAnother(t *testing.T) {
	store := newStore()
	synctest.Test(t, func(t *testing.T) {
		pass(8 * time.Hour)
		p := newProcess(immortal)
		send(t, newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store.through(p.do)}), 1)
		pass(time.Minute)
		p.kill()
	})
	synctest.Test(t, func(t *testing.T) {
		sink := pickUp[int](t, store, flush.QueueOptions{})
		pass(35 * time.Second)
		same(t, sink.Values(), []int{1})
		expect.Equal(t, "blobs left", len(store.content()), 0)
	})
}

func TestBlobThatCannotBeFetchedHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logtest.Log
		store, sink := newStore(), &flushtest.Sink[int]{}
		expect.NoError(t, store.plain().Put(t.Context(), queueName, "0", nil))
		park(t, store, 1)
		newQueue(t, sink, flush.QueueOptions{Store: tooLarge{store.plain(), "0"}, Logger: log.Logger()})
		pass(time.Second)
		same(t, sink.Values(), []int{1})
		expect.Equal(t, "lines", len(log.Errors("too large")), 1)
	})
}

type tooLarge struct {
	flush.Store
	key string
}

func (s tooLarge) Get(ctx context.Context, queue, key string) ([]byte, error) {
	if key == s.key {
		return nil, errors.New("too large")
	}
	return s.Store.Get(ctx, queue, key)
}

func TestUnreadableBlobIsLeftReportedAndPassed(t *testing.T) {
	type order struct{ Text string }
	edit := func(old, replacement string) func(*testing.T, *memStore) {
		return func(t *testing.T, store *memStore) {
			park(t, store, order{"hello"})
			for key, blob := range store.content() {
				_ = store.plain().Put(t.Context(), queueName, key, []byte(strings.Replace(string(blob), old, replacement, 1)))
			}
		}
	}
	for name, c := range map[string]struct {
		spoil func(*testing.T, *memStore)
		cause string
	}{
		"cut short":     {edit("]}", ""), "damaged"},
		"one byte":      {edit("hello", "jello"), "damaged"},
		"newer":         {edit(`"version":1`, `"version":2`), "format version 2"},
		"another type":  {func(t *testing.T, s *memStore) { park(t, s, 7) }, "does not decode"},
		"renamed field": {func(t *testing.T, s *memStore) { park(t, s, struct{ Body string }{"hello"}) }, "does not decode"},
		"foreign":       {func(t *testing.T, s *memStore) { _ = s.plain().Put(t.Context(), queueName, "0", []byte("{}")) }, "damaged"},
	} {
		run(t, name, func(t *testing.T) {
			var log logtest.Log
			store := newStore()
			c.spoil(t, store)
			before := store.content()
			maps.DeleteFunc(before, func(key string, _ []byte) bool { return strings.HasPrefix(key, "left-") }) // A farewell expires.
			pass(time.Second)
			park(t, store, order{"good"})

			sink := pickUp[order](t, store, flush.QueueOptions{Logger: log.Logger()})
			pass(time.Hour)
			same(t, sink.Values(), []order{{"good"}})
			expect.Equal(t, "left as it was", maps.EqualFunc(store.content(), before, slices.Equal), true)
			expect.Equal(t, "lines", len(log.Errors(c.cause)), 1)
			expect.Equal(t, "lines with the message", len(log.Lines("ello")), 0)
			expect.Equal(t, "reads", store.count("get"), 2)
		})
	}
}

func TestValueThatDoesNotDecodeHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logtest.Log
		store, values := newStore(), make([]any, 1000)
		for i := range values {
			values[i] = i
		}
		values[500] = "not a number"
		park(t, store, values...)

		sink := pickUp[int](t, store, flush.QueueOptions{Logger: log.Logger()})
		pass(time.Minute)
		same(t, sink.Values(), slices.Delete(upTo(1000), 500, 501))
		expect.Equal(t, "lines", len(log.Errors("message 501 does not decode")), 1)

		// A program that can read it still gets it.
		same(t, pickUp[string](t, store, flush.QueueOptions{}).Values(), []string{"not a number"})
		expect.Equal(t, "blobs left", len(store.content()), 0)
	})
}
