package flush_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
)

// script is a sink that takes whole batches, except where fault has an answer.
type script struct {
	fault func(ctx context.Context, call int, batch []flush.Item[int]) (answered bool, n int, err error)

	mu        sync.Mutex
	calls     []time.Time
	offered   []flush.Item[int] // the first of each batch
	delivered []int
}

func failFirst(calls int, err error) *script {
	return &script{fault: func(_ context.Context, call int, _ []flush.Item[int]) (bool, int, error) {
		return call < calls, 0, err
	}}
}

func (s *script) Deliver(ctx context.Context, batch []flush.Item[int]) (int, error) {
	s.mu.Lock()
	call := len(s.calls)
	s.calls, s.offered = append(s.calls, time.Now()), append(s.offered, batch[0])
	s.mu.Unlock()

	answered, n, err := s.fault(ctx, call, batch)
	if !answered {
		n, err = len(batch), nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; i < n && n <= len(batch); i++ {
		s.delivered = append(s.delivered, batch[i].Value)
	}
	return n, err
}

func (s *script) gap(i int) time.Duration { return s.calls[i+1].Sub(s.calls[i]) }

func TestMarkersWrapAndPassNil(t *testing.T) {
	for _, mark := range []func(error) error{
		flush.Permanent, flush.BadDestination, func(err error) error { return flush.RetryAfter(err, time.Second) },
	} {
		expect.Equal(t, "nil", mark(nil), nil)
		expect.Equal(t, "unwraps", errors.Is(mark(errDown), errDown), true)
	}
}

func TestBackoffGrowsWithJitterAndKeepsTheItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logtest.Log
		sink := failFirst(12, errDown)
		q := newQueue(t, sink, flush.QueueOptions{Logger: log.Logger()})
		send(t, q, 1)
		pass(30 * time.Second)
		expect.Equal(t, "errors in a short outage", len(log.Errors()), 0)
		expect.Equal(t, "Flush", q.Flush(t.Context()), nil)

		for i := range 12 {
			step := min(100*time.Millisecond<<i, 20*time.Second)
			between(t, fmt.Sprint("wait ", i), sink.gap(i), step, step*3/2)
			expect.Equal(t, "item", sink.offered[i+1], sink.offered[0])
		}
		expect.Equal(t, "jittered", sink.gap(10) != sink.gap(11), true)
		expect.Equal(t, "a long outage is an error", len(log.Errors(errDown.Error())) > 0, true)
	})
}

func TestRetryAfterBindsEveryWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := failFirst(1, fmt.Errorf("wrapped: %w", flush.RetryAfter(errDown, 7*time.Second)))
		q := newQueue(t, sink, flush.QueueOptions{Workers: 4})
		send(t, q, 1)
		synctest.Wait()
		send(t, q, 2, 3)
		expect.Equal(t, "Flush", q.Flush(t.Context()), nil)
		expect.Equal(t, "wait", sink.gap(0), 7*time.Second)
	})
}

func TestPermanentRejectsOneMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logtest.Log
		sink := &script{fault: func(_ context.Context, _ int, batch []flush.Item[int]) (bool, int, error) {
			i := slices.IndexFunc(batch, func(item flush.Item[int]) bool { return item.Value%2 == 1 })
			return i >= 0, i, flush.Permanent(errors.New("odd"))
		}}
		q := newQueue(t, sink, flush.QueueOptions{Logger: log.Logger()})
		send(t, q, upTo(7)...)
		took, err := stop(q)
		expect.Equal(t, "error", err, nil)
		expect.Equal(t, "took", took, 0)
		same(t, sink.delivered, []int{0, 2, 4, 6})
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 7, Delivered: 4, Rejected: 3})
		expect.Equal(t, "rate-limited lines", len(log.Errors("Message rejected", "odd")), 1)
		expect.Equal(t, "totals", len(log.Errors("rejected or refused", `"rejected"=3`)), 1)
	})
}

func TestBadDestinationIsLoudAndSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logtest.Log
		sink := failFirst(1, flush.BadDestination(errors.New("token revoked")))
		q := newQueue(t, sink, flush.QueueOptions{Logger: log.Logger()})
		send(t, q, 1)
		expect.Equal(t, "Flush", q.Flush(t.Context()), nil)
		between(t, "wait", sink.gap(0), 30*time.Second, 36*time.Second)
		expect.Equal(t, "errors", len(log.Errors("token revoked")), 1)
		same(t, sink.delivered, []int{1})
	})
}

// misbehaviours are the ways in which a sink can break its contract.
var misbehaviours = map[string]func(ctx context.Context, batch int) (int, error){
	"panics":       func(context.Context, int) (int, error) { panic("boom") },
	"exits":        func(context.Context, int) (int, error) { runtime.Goexit(); return 0, nil },
	"hangs":        func(ctx context.Context, _ int) (int, error) { <-ctx.Done(); return 0, ctx.Err() },
	"deaf":         func(context.Context, int) (int, error) { time.Sleep(time.Hour); return 0, errDown },
	"too many":     func(ctx context.Context, batch int) (int, error) { return batch + 1, ctx.Err() },
	"negative":     func(context.Context, int) (int, error) { return -1, nil },
	"-1 and error": func(context.Context, int) (int, error) { return -1, errDown },
	"blames -1":    func(context.Context, int) (int, error) { return -1, flush.Permanent(errDown) },
	"nil pointer":  func(context.Context, int) (int, error) { return 0, (*fs.PathError)(nil) },
	"no progress":  func(context.Context, int) (int, error) { return 0, nil },
}

func TestMisbehavingSinkLosesNothing(t *testing.T) {
	for name, misbehave := range misbehaviours {
		run(t, name, func(t *testing.T) {
			sink := &script{fault: func(ctx context.Context, call int, batch []flush.Item[int]) (bool, int, error) {
				if call >= 3 {
					return false, 0, nil
				}
				n, err := misbehave(ctx, len(batch))
				return true, n, err
			}}
			q := newQueue(t, sink, flush.QueueOptions{AttemptTimeout: 2 * time.Second})
			send(t, q, upTo(5)...)
			pass(8 * time.Second)
			expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 5, Delivered: 5})
			pass(2 * time.Hour)
			same(t, sink.delivered, upTo(5))
		})
	}
}

func TestMessageThatBreaksEveryBatchIsFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logtest.Log
		sink := &script{fault: func(_ context.Context, _ int, batch []flush.Item[int]) (bool, int, error) {
			if slices.ContainsFunc(batch, func(item flush.Item[int]) bool { return item.Value == 700 }) {
				panic("cannot render 700")
			}
			return false, 0, nil
		}}
		q := newQueue(t, sink, flush.QueueOptions{Logger: log.Logger(), Store: newStore().plain()})
		send(t, q, upTo(2000)...)
		_, err := stop(q)
		expect.Equal(t, "error", err, nil)
		same(t, sink.delivered, without(upTo(2000), 700))
		expect.Equal(t, "parked", q.Stats().Parked, 1)
		expect.Equal(t, "the panic's stack is logged", len(log.Errors("cannot render 700", "deliver_test.go")) > 0, true)
	})
}

func TestSinkThatLoopsOverItsBatchGetsSmallerOnes(t *testing.T) {
	for _, each := range []time.Duration{50 * time.Millisecond, 5 * time.Second} {
		run(t, fmt.Sprint(each), func(t *testing.T) {
			var arrivals atomic.Int64
			store := newStore()
			park(t, store, upTo(1000)...)
			q := newQueue(t, flush.SinkFunc[int](func(ctx context.Context, batch []flush.Item[int]) (int, error) {
				for range batch {
					if err := sleep.For(ctx, each); err != nil {
						return 0, err
					}
					arrivals.Add(1)
				}
				return len(batch), nil
			}), flush.QueueOptions{Store: store.plain()})
			pass(1000*each + time.Minute)
			expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 1000, Delivered: 1000})
			atMost(t, "arrivals, with those of one timeout twice", int(arrivals.Load()), 1000+int(30*time.Second/each))
		})
	}
}

func TestLongWaitIsAnError(t *testing.T) {
	for wait, lines := range map[time.Duration]int{time.Minute: 0, 24 * time.Hour: 1} {
		run(t, fmt.Sprint(wait), func(t *testing.T) {
			var log logtest.Log
			q := newQueue(t, failFirst(1, flush.RetryAfter(errDown, wait)), flush.QueueOptions{Logger: log.Logger()})
			send(t, q, 1)
			pass(time.Second)
			expect.Equal(t, "errors", len(log.Errors("long wait", wait.String())), lines)
		})
	}
}

func TestErrorAfterAWholeBatchBlamesNoLaterMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &script{fault: func(_ context.Context, _ int, batch []flush.Item[int]) (bool, int, error) {
			time.Sleep(time.Second)
			return true, len(batch), flush.Permanent(errDown)
		}}
		q := newQueue(t, sink, flush.QueueOptions{})
		send(t, q, 0)
		synctest.Wait()
		send(t, q, 1)
		expect.Equal(t, "Flush", q.Flush(t.Context()), nil)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 2, Delivered: 2})
	})
}

func (s *script) first() flush.Item[int] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.offered[0]
}
