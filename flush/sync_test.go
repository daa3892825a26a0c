package flush_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
)

func always(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

func TestSyncedMessagesStayPendingAndAreDeliveredOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, sink := newStore(), failingSink[int](errDown)
		q := newQueue(t, sink, flush.QueueOptions{Store: store.plain()})
		send(t, q, upTo(3)...)
		expect.NoError(t, q.Sync(t.Context()))
		expect.Equal(t, "puts", store.count("put"), 1)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 3, Pending: 3})

		neighbour := pickUp[int](t, store, flush.QueueOptions{})
		pass(time.Hour)
		sink.SetError(nil)
		pass(time.Minute)
		same(t, sink.Values(), upTo(3))
		expect.Equal(t, "taken by a neighbour", len(neighbour.Values()), 0)
		expect.Equal(t, "blobs left", len(store.content()), 0)
	})
}

func TestSyncWithoutAStoreIsFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, slowSink[int](time.Second), flush.QueueOptions{})
		send(t, q, 1, 2)
		expect.NoError(t, q.Sync(t.Context()))
		expect.Equal(t, "delivered", q.Stats().Delivered, 2)
	})
}

func TestCallersOfSyncShareWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store.slow(always(100 * time.Millisecond))})
		var callers sync.WaitGroup
		for i := range 64 {
			callers.Go(func() {
				time.Sleep(time.Duration(i) * time.Millisecond)
				expect.Equal(t, "error", errors.Join(q.Send(i), q.Sync(t.Context())), nil)
				stored := fmt.Sprintf("%s", store.content())
				expect.Equal(t, "the message is in the store", strings.Contains(stored, fmt.Sprintf(`"value":%d}`, i)), true)
			})
		}
		callers.Wait()
		atMost(t, "puts", store.count("put"), 2)
	})
}

func TestCallersThatComeBackWaitForOneWriteEach(t *testing.T) {
	const write, turnaround, each = 10 * time.Millisecond, time.Millisecond, 20
	for _, senders := range []int{1, 64} {
		run(t, fmt.Sprint(senders, " senders"), func(t *testing.T) {
			t.Cleanup(func() { pass(time.Second) }) // for the slow store's last call
			q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: newStore().slow(always(write))})
			start := time.Now()
			var callers sync.WaitGroup
			for i := range senders {
				callers.Go(func() {
					for range each {
						time.Sleep(turnaround - time.Duration(i)*time.Microsecond)
						expect.Equal(t, "error", errors.Join(q.Send(i), q.Sync(t.Context())), nil)
					}
				})
			}
			callers.Wait()
			// The first message may get a head start, and a write of its own.
			between(t, "took", time.Since(start), each*write, (each+4)*(write+turnaround))
		})
	}
}

func TestHealthyDestinationCausesNoWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		q := newQueue(t, slowSink[int](10*time.Millisecond), flush.QueueOptions{Store: store.plain(), SyncAfter: time.Second})
		for i := range 100 {
			send(t, q, i)
			expect.NoError(t, q.Sync(t.Context()))
			send(t, q, upTo(20)...)
			pass(300 * time.Millisecond)
		}
		send(t, q, upTo(20)...)
		_, err := stop(q)
		expect.NoError(t, err)
		expect.Equal(t, "writes", store.count("put")+store.count("delete"), 0)
	})
}

func TestSyncGivesTheCauseAndKeepsTheMessages(t *testing.T) {
	run(t, "the store refuses", func(t *testing.T) {
		var mended atomic.Bool
		store, full := newStore(), errors.New("disk full")
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store.through(func(_ context.Context, op string, apply func() error) error {
			if op == "put" && !mended.Load() {
				return full
			}
			return apply()
		})})
		for i := range 2000 {
			send(t, q, i)
			expect.Equal(t, "the store's error", errors.Is(q.Sync(t.Context()), full), true)
		}
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 2000, Pending: 2000})

		mended.Store(true)
		expect.NoError(t, q.Sync(t.Context()))
		_, _ = stop(q)
		same(t, pickUp[int](t, store, flush.QueueOptions{}).Values(), upTo(2000))
	})
	run(t, "the store hangs", func(t *testing.T) {
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: hangingStore()})
		send(t, q, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		expect.Equal(t, "timed out", errors.Is(q.Sync(ctx), context.DeadlineExceeded), true)
		expect.Equal(t, "took", time.Since(start), time.Second)
		expect.Equal(t, "pending", q.Stats().Pending, 1)
	})
	run(t, "a value has no JSON", func(t *testing.T) {
		store, sink := newStore(), failingSink[float64](errDown)
		q := newQueue(t, sink, flush.QueueOptions{Store: store.plain()})
		send(t, q, 1, math.NaN(), 2)
		mentions(t, q.Sync(t.Context()), "NaN")
		expect.Equal(t, "the others are saved", len(store.content()), 1)
		sink.SetError(nil)
		pass(time.Second)
		expect.NoError(t, q.Sync(t.Context()))
	})
	run(t, "the messages were abandoned", func(t *testing.T) {
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: newStore().failing("put", errDown)})
		send(t, q, 1)
		_, _ = stop(q)
		expect.Equal(t, "abandoned", abandoned(q.Sync(t.Context())), 1)
	})
}

// A handler can lose the race with the queue, which abandons its message between
// its Send and its Sync.
func TestSyncReportsAMessageThatWasAbandonedBeforeTheCall(t *testing.T) {
	for name, store := range map[string]flush.Store{"no store": nil, "a store that refuses": newStore().failing("put", errDown)} {
		run(t, "during the drain, with "+name, func(t *testing.T) {
			q := newQueue(t, failingSink[int](flush.RetryAfter(errDown, time.Hour)), flush.QueueOptions{Store: store})
			_, _ = stop(flush.ShutdownFunc(func(ctx context.Context) error {
				defer func() {
					send(t, q, 1)
					time.Sleep(2 * time.Second)
					expect.Equal(t, "in the accounts", q.Stats().Abandoned, 1)
					expect.Equal(t, "in the error of Sync", abandoned(q.Sync(ctx)), 1)
					expect.Equal(t, "in the error of Flush", abandoned(q.Flush(ctx)), 1)
				}()
				return q.OnShutdown(ctx)
			}))
		})
	}
	run(t, "in a forgotten queue", func(t *testing.T) {
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: newStore().failing("put", errDown)})
		send(t, q, 1)
		_, _ = stop(flush.NoState{})
		expect.Equal(t, "abandoned", abandoned(q.Sync(t.Context())), 1)
	})
}

func TestSyncAfter(t *testing.T) {
	run(t, "saves what has waited", func(t *testing.T) {
		store := newStore()
		q := newQueue(t, slowSink[int](time.Hour), flush.QueueOptions{Store: store.plain(), SyncAfter: 3 * time.Second})
		pass(time.Minute)
		send(t, q, 1)
		pass(3*time.Second - time.Millisecond)
		expect.Equal(t, "puts before it is due", store.count("put"), 0)
		pass(time.Millisecond)
		expect.Equal(t, "puts", store.count("put"), 1)
	})
	run(t, "tries a refusing store once a second, and says so", func(t *testing.T) {
		var log logtest.Log
		var puts atomic.Int64
		store := newStore().through(func(_ context.Context, op string, apply func() error) error {
			if op != "put" {
				return apply()
			}
			puts.Add(1)
			return errors.New("disk full")
		})
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store, SyncAfter: time.Millisecond, Logger: log.Logger()})
		send(t, q, 1)
		pass(5 * time.Second)
		expect.Equal(t, "puts", puts.Load(), 5)
		expect.Equal(t, "lines", len(log.Errors("cannot be saved", "disk full")), 1)
	})
	run(t, "is off unless set", func(t *testing.T) {
		store := newStore()
		send(t, newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store.plain()}), 1)
		pass(time.Hour)
		expect.Equal(t, "puts", store.count("put"), 0)
	})
}

func TestLimitsOfSaving(t *testing.T) {
	run(t, "the backlog", func(t *testing.T) {
		store, sink := newStore(), failingSink[string](errDown)
		q := newQueue(t, sink, flush.QueueOptions{Store: store.plain()})
		large := strings.Repeat("x", 800<<10)
		for range 83 {
			send(t, q, large)
		}
		start := time.Now()
		mentions(t, q.Sync(t.Context()), "limit of 64 MiB")
		atMost(t, "milliseconds", int(time.Since(start).Milliseconds()), 25)
		expect.Equal(t, "blobs", len(store.content()), 81)
		expect.Equal(t, "pending", q.Stats().Pending, 83)
	})
	run(t, "the number of blobs", func(t *testing.T) {
		store := newStore()
		for i := range 1000 {
			expect.NoError(t, store.plain().Put(t.Context(), "", fmt.Sprint(i), []byte("damaged")))
		}
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store.plain(), Logger: new(logtest.Log).Logger()})
		synctest.Wait()
		send(t, q, 1)
		mentions(t, q.Sync(t.Context()), "limit of 1000 blobs")
		expect.Equal(t, "blobs", len(store.content()), 1000)

		expect.NoError(t, store.plain().Delete(t.Context(), "", "7"))
		pass(5 * time.Second)
		expect.NoError(t, q.Sync(t.Context()))
	})
}

func TestManySyncsLeaveFewBlobsAndKeepTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store.plain()})
		for i := range 3000 {
			send(t, q, i)
			expect.NoError(t, q.Sync(t.Context()))
		}
		synctest.Wait()
		atMost(t, "blobs", len(store.content()), 35)
		_, err := stop(q)
		expect.NoError(t, err)
		same(t, pickUp[int](t, store, flush.QueueOptions{}).Values(), upTo(3000))
	})
}

func TestAnHourOfOutageCostsLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, blobs := newStore(), 0
		q := newQueue(t, failingSink[string](errDown), flush.QueueOptions{Store: store.plain(), SyncAfter: time.Second})
		for range 3600 {
			send(t, q, strings.Repeat("x", 200))
			pass(time.Second)
			blobs = max(blobs, len(store.content()))
		}
		t.Logf("at most %d blobs, %.1f MiB written", blobs, float64(store.written())/(1<<20))
		atMost(t, "blobs", blobs, 100)
		atMost(t, "bytes written", store.written(), 20<<20)
		atMost(t, "bytes of the messages, against those written", 3600*200, store.written())
	})
}

// stubborn is a number whose JSON takes that many seconds if it is negative.
type stubborn int

func (s stubborn) MarshalJSON() ([]byte, error) {
	if s < 0 {
		time.Sleep(time.Duration(-s) * time.Second)
	}
	return fmt.Append(nil, int(s)), nil
}

func TestOneHardValueCostsOnlyItself(t *testing.T) {
	for _, position := range []int{0, 50, 100} {
		for name, c := range map[string]struct {
			value any
			cause string
		}{
			"hangs":         {stubborn(-3600), "takes more than"},
			"is slow":       {stubborn(-2), ""},
			"is huge":       {strings.Repeat("x", 20<<20), "900 KiB"},
			"is huge in it": {[]string{strings.Repeat("x", 2<<20)}, "900 KiB"},
		} {
			run(t, fmt.Sprint(name, " at ", position), func(t *testing.T) {
				store := newStore()
				q := newQueue(t, failingSink[any](errDown), flush.QueueOptions{Store: store.plain()})
				for i := range 101 {
					if i == position {
						send(t, q, c.value)
					} else {
						send[any](t, q, i)
					}
				}
				took, err := stop(q)
				expect.Equal(t, "took", took, parkAt)
				want := flush.Stats{Accepted: 101, Parked: 101}
				if c.cause != "" {
					mentions(t, err, c.cause)
					want.Parked, want.Abandoned = 100, 1
				}
				expect.Equal(t, "stats", q.Stats(), want)
				expect.Equal(t, "picked up", int64(len(pickUp[int](t, store, flush.QueueOptions{}).Values())), want.Parked)
				pass(2 * time.Hour)
			})
		}
	}
	run(t, "with only a second to park", func(t *testing.T) {
		store := newStore()
		q := newQueue(t, failingSink[stubborn](errDown), flush.QueueOptions{Store: store.plain()})
		send(t, q, 1, -3600, 2)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		start := time.Now()
		expect.Equal(t, "abandoned", abandoned(q.OnShutdown(ctx)), 1)
		expect.Equal(t, "took", time.Since(start), time.Second)
		same(t, pickUp[int](t, store, flush.QueueOptions{}).Values(), []int{1, 2})
		pass(2 * time.Hour)
	})
}

func TestDeliveredHalfOfALargeBlobIsNotRepeatedAfterAKill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var large []string
		for i := range 100 {
			large = append(large, fmt.Sprintf("%2000d", i))
		}
		store, p := newStore(), newProcess(immortal)
		q := newQueue(t, inProcess[string](p, slowSink[string](time.Second)), flush.QueueOptions{Store: store.through(p.do)})
		send(t, q, large...)
		expect.NoError(t, q.Sync(t.Context()))
		pass(60 * time.Second)
		p.kill()
		next := &flushtest.Sink[string]{}
		newQueue(t, next, flush.QueueOptions{Store: store.plain()})
		pass(35 * time.Second)
		same(t, next.Values(), large[50:])
	})
}
