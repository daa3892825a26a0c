package flush_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/stats"
)

var message = strings.Repeat("x", 200)

// downQueue returns a queue whose sink asks for a wait that fits no shutdown.
func downQueue(b *testing.B, store flush.Store, capacity int) *flush.Queue[string] {
	return newQueue(b, failingSink[string](flush.RetryAfter(errDown, time.Hour)), flush.QueueOptions{Store: store, Capacity: capacity})
}

func closeQueue[T any](b *testing.B, q *flush.Queue[T]) {
	ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
	defer cancel()
	expect.NoError(b, q.OnShutdown(ctx))
}

// BenchmarkSync takes turns between Send with Sync on dirstore, with the sink
// down, and bare Puts of the same message from one goroutine. The queue's time
// includes its merging and deleting.
func BenchmarkSync(b *testing.B) {
	const each = 200
	for _, senders := range []int{1, 64} {
		b.Run(fmt.Sprint("senders=", senders), func(b *testing.B) {
			var synced, put, ratios []float64
			for b.Loop() {
				q := downQueue(b, expect.Must(dirstore.New(b.TempDir())), senders*each)
				ours := timeSenders(senders, senders*each, func() {
					expect.Equal(b, "error", errors.Join(q.Send(message), q.Sync(b.Context())), nil)
				})
				closeQueue(b, q)

				store, key := expect.Must(dirstore.New(b.TempDir())), 0
				bare := timeSenders(1, each, func() {
					key++
					expect.Equal(b, "Put", store.Put(b.Context(), "bare", fmt.Sprint(key), []byte(message)), nil)
				})
				synced, put, ratios = append(synced, ours), append(put, bare), append(ratios, ours/bare)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(stats.Median(synced)/1000, "µs/sync")
			b.ReportMetric(stats.Median(put)/1000, "µs/put")
			b.ReportMetric(stats.Median(ratios), "sync/put")
		})
	}
}

// BenchmarkHealthy counts the puts and deletes that a working destination causes.
func BenchmarkHealthy(b *testing.B) {
	store := newStore()
	for b.Loop() {
		q := newQueue(b, discard, flush.QueueOptions{Store: store.plain()})
		for range 100 {
			send(b, q, slices.Repeat([]string{message}, 1000)...)
			expect.NoError(b, q.Flush(b.Context()))
		}
		closeQueue(b, q)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(store.count("put")+store.count("delete")), "writes")
}

// BenchmarkOutage saves 3,600 messages one by one, which is what a message a second
// does in an hour. A benchmark has no fake clock, so it leaves out the 450
// heartbeats of 45 bytes. TestAnHourOfOutageCostsLittle has the true hour.
func BenchmarkOutage(b *testing.B) {
	var blobs, written int
	for b.Loop() {
		store := newStore()
		q := downQueue(b, store.plain(), 0)
		for range 3600 {
			expect.NoError(b, errors.Join(q.Send(message), q.Sync(b.Context())))
		}
		closeQueue(b, q)
		blobs, written = max(blobs, len(store.content())), max(written, store.written())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(blobs), "blobs")
	b.ReportMetric(float64(written)/(1<<20), "MiB-written")
}

// BenchmarkBacklog compares one backlog of 100,000 messages with the mean of ten
// of 10,000, which exist together so that the collector has the same work on each
// side. Each is saved ten messages at a time, parked, picked up and delivered.
// Memory is the live heap while everything is pending and saved, with the store's copy.
func BenchmarkBacklog(b *testing.B) {
	reportGrowth(b, func(backlogs, messages int) (nanoseconds, bytes float64) {
		stores, queues := make([]*memStore, backlogs), make([]*flush.Queue[string], backlogs)
		before, start := liveHeap(), time.Now()
		for i := range backlogs {
			stores[i] = newStore()
			queues[i] = downQueue(b, stores[i].plain(), messages)
			for sent := range messages {
				if send(b, queues[i], message); sent%10 == 9 {
					expect.NoError(b, queues[i].Sync(b.Context()))
				}
			}
		}
		took := time.Since(start)
		held := liveHeap() - before

		start = time.Now()
		for i, q := range queues {
			closeQueue(b, q)
			var delivered atomic.Int64
			all := make(chan struct{})
			next := newQueue(b, flush.SinkFunc[string](func(_ context.Context, batch []flush.Item[string]) (int, error) {
				if delivered.Add(int64(len(batch))) == int64(messages) {
					close(all)
				}
				return len(batch), nil
			}), flush.QueueOptions{Store: stores[i].plain()})
			<-all
			closeQueue(b, next)
		}
		return float64(took+time.Since(start)) / float64(backlogs), float64(held) / float64(backlogs)
	})
}

// reportGrowth compares the cost of one backlog of 100,000 messages with that of one of ten of 10,000.
func reportGrowth(b *testing.B, cost func(backlogs, messages int) (nanoseconds, bytes float64)) {
	var times, memories []float64
	for b.Loop() {
		largeTime, largeMemory := cost(1, 100_000)
		smallTime, smallMemory := cost(10, 10_000)
		times, memories = append(times, largeTime/smallTime), append(memories, largeMemory/smallMemory)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(stats.Median(times), "time-100k/10k")
	b.ReportMetric(stats.Median(memories), "memory-100k/10k")
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
