package flush_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/stats"
)

var discard = flush.SinkFunc[string](func(_ context.Context, batch []flush.Item[string]) (int, error) { return len(batch), nil })

// timeSenders returns the wall time of one send, with the senders all at work.
func timeSenders(senders, messages int, send func()) float64 {
	var wg sync.WaitGroup
	start := time.Now()
	for range senders {
		wg.Go(func() {
			for range messages / senders {
				send()
			}
		})
	}
	wg.Wait()
	return float64(time.Since(start)) / float64(messages)
}

func mallocs() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

// BenchmarkSend gives the cost of Send with a destination that takes everything at
// once. The allocations include those of the delivery.
func BenchmarkSend(b *testing.B) {
	const messages = 50_000
	for name, store := range map[string]flush.Store{"none": nil, "memory": newStore().plain()} {
		b.Run("store="+name, func(b *testing.B) {
			q := newQueue(b, discard, flush.QueueOptions{Capacity: messages, Store: store})
			var times, allocs []float64
			for b.Loop() {
				before := mallocs()
				times = append(times, timeSenders(1, messages, func() { _ = q.Send(message) }))
				expect.NoError(b, q.Flush(b.Context()))
				allocs = append(allocs, float64(mallocs()-before)/messages)
			}
			expect.Equal(b, "refused", q.Stats().Refused, 0)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(stats.Median(times), "ns/send")
			b.ReportMetric(stats.Median(allocs), "allocs/send")
		})
	}
}

// BenchmarkSetAside compares one backlog of 100,000 messages with the mean of ten of
// 10,000, when the destination refuses every tenth. The time ends when the others
// have arrived. Memory is the live heap once the refused ones are set aside.
func BenchmarkSetAside(b *testing.B) {
	reportGrowth(b, func(backlogs, messages int) (nanoseconds, bytes float64) {
		queues, held := make([]*flush.Queue[int], backlogs), liveHeap()
		var took time.Duration
		for i := range queues {
			start, lastArrived := time.Now(), make(chan struct{})
			good := messages - messages/10 // Only the one worker counts this down.
			queues[i] = newQueue(b, flush.SinkFunc[int](func(_ context.Context, batch []flush.Item[int]) (int, error) {
				if batch[0].Value%10 == 0 {
					return 0, err400
				}
				if good--; good == 0 {
					close(lastArrived)
				}
				return 1, nil
			}), flush.QueueOptions{Capacity: messages})
			send(b, queues[i], upTo(messages)...)
			<-lastArrived
			took += time.Since(start)
		}
		for _, q := range queues {
			_ = q.Flush(b.Context()) // It fails if a message is set aside while it waits.
		}
		held = liveHeap() - held
		for _, q := range queues {
			closeQueue(b, q)
			expect.Equal(b, "rejected at the stop", q.Stats().Rejected, int64(messages/10))
		}
		return float64(took) / float64(backlogs), float64(held) / float64(backlogs)
	})
}

// BenchmarkDrain compares the time to deliver a backlog of 100,000 with the mean
// of ten backlogs of 10,000, so that the collector has the same work on each
// side. One sink takes whole batches, the other a message at a time.
func BenchmarkDrain(b *testing.B) {
	drain := func(backlogs, messages, perCall int) float64 {
		gates := make([]chan struct{}, backlogs)
		queues := make([]*flush.Queue[int], backlogs)
		for i := range backlogs {
			gates[i] = make(chan struct{})
			held := make(chan struct{})
			hold := sync.OnceFunc(func() {
				close(held)
				<-gates[i]
			})
			queues[i] = newQueue(b, flush.SinkFunc[int](func(_ context.Context, batch []flush.Item[int]) (int, error) {
				hold()
				return min(len(batch), perCall), nil
			}), flush.QueueOptions{Capacity: 1 + messages})
			send(b, queues[i], 0)
			<-held // so that no part of the backlog is prepared before the clock starts
			send(b, queues[i], upTo(messages)...)
		}
		runtime.GC()
		start := time.Now()
		for i, q := range queues {
			close(gates[i])
			expect.Equal(b, "OnShutdown", q.OnShutdown(b.Context()), nil)
		}
		return float64(time.Since(start)) / float64(backlogs)
	}
	for _, perCall := range []int{1024, 1} {
		b.Run(fmt.Sprint("perCall=", perCall), func(b *testing.B) {
			var ratios []float64
			for b.Loop() {
				ratios = append(ratios, drain(1, 100_000, perCall)/drain(10, 10_000, perCall))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(stats.Median(ratios), "100k/10k")
		})
	}
}
