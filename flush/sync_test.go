package flush_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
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

func TestHealthyDestinationCausesNoWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		q := newQueue(t, slowSink[int](10*time.Millisecond), flush.QueueOptions{Store: store.plain()})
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
					time.Sleep(ceiling - 10*time.Millisecond)
					expect.Equal(t, "in the accounts", q.Stats().Abandoned, 1)
					expect.Equal(t, "in the error of Sync", abandoned(q.Sync(ctx)), 1)
					expect.Equal(t, "in the error of Flush", abandoned(q.Flush(ctx)), 1)
				}()
				return q.OnShutdown(ctx)
			}))
		})
	}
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
	run(t, "is a second by default", func(t *testing.T) {
		store, p := newStore(), newProcess(immortal)
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store.through(p.do)})
		for i := range 3600 {
			send(t, q, i)
			pass(time.Second)
		}
		p.kill()
		next := pickUp[int](t, store, flush.QueueOptions{})
		pass(35 * time.Second)
		same(t, next.Values(), upTo(3600))
	})
}

func TestLimitsOfSaving(t *testing.T) {
	run(t, "one message", func(t *testing.T) {
		store := newStore()
		q := newQueue(t, failingSink[any](errDown), flush.QueueOptions{Store: store.plain()})
		mentions(t, q.Send(strings.Repeat("x", 1<<20)), "900 KiB")
		mentions(t, q.Send([]string{strings.Repeat("x", 1<<20)}), "900 KiB")
		mentions(t, q.Send(math.NaN()), "NaN")
		mentions(t, q.Send(explosive{}), "boom")
		send[any](t, q, "small")
		expect.NoError(t, q.Sync(t.Context()))
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 1, Pending: 1, Refused: 4})
	})
	run(t, "the backlog", func(t *testing.T) {
		store, sink := newStore(), failingSink[string](errDown)
		q := newQueue(t, sink, flush.QueueOptions{Store: store.plain()})
		large := strings.Repeat("x", 800<<10)
		send(t, q, slices.Repeat([]string{large}, 81)...)
		err := q.Send(large)
		mentions(t, err, "64 MiB")
		expect.Equal(t, "it is ErrFull", errors.Is(err, flush.ErrFull), true)
		expect.NoError(t, q.Sync(t.Context()))

		sink.SetError(nil)
		expect.NoError(t, q.Flush(t.Context()))
		expect.NoError(t, q.Send(large))
	})
	run(t, "the number of blobs", func(t *testing.T) {
		store := newStore()
		for i := range 1000 {
			expect.NoError(t, store.plain().Put(t.Context(), queueName, fmt.Sprint(i), []byte("damaged")))
		}
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store.plain(), Logger: new(logtest.Log).Logger()})
		synctest.Wait()
		send(t, q, 1)
		mentions(t, q.Sync(t.Context()), "limit of 1000 blobs")
		mentions(t, q.Send(2), "limit of 1000 blobs")
		expect.Equal(t, "blobs", len(store.content()), 1000)

		expect.NoError(t, store.plain().Delete(t.Context(), queueName, "7"))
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
		q := newQueue(t, failingSink[string](errDown), flush.QueueOptions{Store: store.plain()})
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

type explosive struct{}

func (explosive) MarshalJSON() ([]byte, error) { panic("boom") }

func TestManyReplicasStayWithinTheLimitOfBlobs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		var replicas sync.WaitGroup
		for range 50 {
			replicas.Go(func() {
				q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store.plain()})
				for i := range 60 {
					expect.Equal(t, "error", errors.Join(q.Send(i), q.Sync(t.Context())), nil)
					time.Sleep(5 * time.Second)
				}
			})
		}
		replicas.Wait()
	})
}

func TestPutThatLandsAfterItsTimeoutIsDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var puts atomic.Int64
		store := newStore()
		q := newQueue(t, slowSink[int](5*time.Second), flush.QueueOptions{Store: store.through(func(_ context.Context, op string, apply func() error) error {
			if op == "put" && puts.Add(1) == 1 {
				time.Sleep(time.Minute)
			}
			return apply()
		})})
		send(t, q, 1)
		pass(time.Minute + 10*time.Second)
		expect.Equal(t, "the put has landed", store.written() > 50, true)
		expect.Equal(t, "blobs left", len(store.content()), 0)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 1, Delivered: 1})
	})
}

func TestStuckMessageKeepsNoDeliveredOnesInTheStore(t *testing.T) {
	for size, within := range map[int]time.Duration{150: 2 * time.Second, 5000: time.Minute + time.Second} {
		run(t, fmt.Sprint(size, " messages"), func(t *testing.T) {
			store, p, stuck := newStore(), newProcess(immortal), upTo(size*2/3)
			park(t, store, upTo(size)...)
			sink := &service{answer: func(v int) error { return map[bool]error{true: err400}[v < len(stuck)] }}
			newQueue(t, inProcess[int](p, sink), flush.QueueOptions{Store: store.through(p.do), Workers: 4})
			pass(within)
			p.kill()
			next := pickUp[int](t, store, flush.QueueOptions{})
			pass(35 * time.Second)
			same(t, next.Values(), stuck)
		})
	}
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
