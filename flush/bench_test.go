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

// BenchmarkSend takes turns between a queue and a buffered channel of the same
// capacity, each with a live consumer. Neither can fill up, so no send is refused
// or blocked. The allocations include the consumer's.
func BenchmarkSend(b *testing.B) {
	const messages = 200_000
	for _, senders := range []int{1, 8} {
		b.Run(fmt.Sprint("senders=", senders), func(b *testing.B) {
			q := newQueue(b, discard, flush.QueueOptions{Capacity: messages})
			var queued, channelled, ratios, allocs []float64
			for b.Loop() {
				before := mallocs()
				ours := timeSenders(senders, messages, func() { _ = q.Send("message") })
				expect.Equal(b, "Flush", q.Flush(b.Context()), nil)
				allocs = append(allocs, float64(mallocs()-before)/messages)

				ch := make(chan string, messages)
				var consumer sync.WaitGroup
				consumer.Go(func() {
					for open := true; open; {
						_, open = <-ch
					}
				})
				theirs := timeSenders(senders, messages, func() { ch <- "message" })
				close(ch)
				consumer.Wait()
				queued, channelled, ratios = append(queued, ours), append(channelled, theirs), append(ratios, ours/theirs)
			}
			expect.Equal(b, "refused", q.Stats().Refused, 0)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(stats.Median(queued), "ns/send")
			b.ReportMetric(stats.Median(channelled), "ns/chan-send")
			b.ReportMetric(stats.Median(ratios), "send/chan")
			b.ReportMetric(stats.Median(allocs), "allocs/send")
		})
	}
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
