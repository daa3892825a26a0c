package flush_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
)

func TestNewQueueNamesEveryBadSetting(t *testing.T) {
	_, err := flush.NewQueue(" ", flush.SinkFunc[int](nil), flush.QueueOptions{
		Capacity: -1, MaxBytes: -1, Workers: -1, AttemptTimeout: -1, SyncAfter: -1, Store: (*storeView)(nil),
	})
	mentions(t, err, "name", "sink", "Capacity", "MaxBytes", "Workers", "AttemptTimeout", "SyncAfter", "Store")
	_, err = flush.NewQueue(queueName, &flushtest.Sink[int]{}, flush.QueueOptions{SyncAfter: time.Second})
	mentions(t, err, "SyncAfter needs a Store")
}

func TestDeliversInOrderWithoutStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &flushtest.Sink[int]{}
		q := newQueue(t, sink, flush.QueueOptions{})
		pass(time.Minute)
		sent := time.Now()
		send(t, q, upTo(3000)...)
		expect.Equal(t, "Flush", q.Flush(t.Context()), nil)

		same(t, sink.Values(), upTo(3000))
		ids := map[string]bool{}
		for _, item := range sink.Items() {
			ids[item.ID] = true
			expect.Equal(t, "time", item.Time.Equal(sent), true)
		}
		expect.Equal(t, "distinct IDs", len(ids), 3000)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 3000, Delivered: 3000})
	})
}

func TestFullQueueRefusesAndCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logtest.Log
		q := newQueue(t, slowSink[int](time.Second), flush.QueueOptions{Capacity: 2, Logger: log.Logger()})
		send(t, q, 1, 2)
		synctest.Wait() // a message in flight still takes its place
		for range 100 {
			expect.Equal(t, "Send", q.Send(3), flush.ErrFull)
		}
		synctest.Wait()
		expect.Equal(t, "lines for 100 refusals", len(log.Errors("Message refused")), 1)

		_, err := stop(q)
		expect.Equal(t, "error", err, nil)
		expect.Equal(t, "totals", len(log.Errors("rejected or refused", `"refused"=100`)), 1)
		expect.Equal(t, "Send after the end", q.Send(4), flush.ErrClosed)
		synctest.Wait()
		expect.Equal(t, "lines for the closed queue", len(log.Errors("queue is closed")), 1)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 2, Delivered: 2, Refused: 101})
	})
}

func TestSendDoesNotWaitForTheLogger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unblock := make(chan struct{})
		defer close(unblock)
		q := newQueue(t, slowSink[int](time.Hour), flush.QueueOptions{Capacity: 1, Logger: funcr.New(func(_, _ string) { <-unblock }, funcr.Options{})})
		start := time.Now()
		send(t, q, 1)
		expect.Equal(t, "Send", q.Send(2), flush.ErrFull)
		expect.Equal(t, "took", time.Since(start), 0)
	})
}

func TestBoundInBytes(t *testing.T) {
	run(t, "strings count by length", func(t *testing.T) {
		q := newQueue(t, slowSink[string](time.Second), flush.QueueOptions{MaxBytes: 10})
		send(t, q, "123456", "7890")
		expect.Equal(t, "past the bound", q.Send("x"), flush.ErrFull)
		pass(time.Second)
		expect.Equal(t, "into the room freed", q.Send("123456"), nil)
	})
	run(t, "others by their JSON", func(t *testing.T) {
		q := newQueue(t, slowSink[[]int](time.Second), flush.QueueOptions{MaxBytes: len("[1,2,3]")})
		expect.Equal(t, "too large", q.Send([]int{1, 2, 30}), flush.ErrFull)
		expect.Equal(t, "exactly", q.Send([]int{1, 2, 3}), nil)
	})
}

func TestWorkersShareTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := slowSink[int](time.Second)
		q := newQueue(t, sink, flush.QueueOptions{Workers: 8})
		start := time.Now()
		send(t, q, upTo(80)...)
		expect.Equal(t, "Flush", q.Flush(t.Context()), nil)
		between(t, "80 s of work on 8 workers", time.Since(start), 10*time.Second, 11*time.Second)
		same(t, slices.Sorted(slices.Values(sink.Values())), upTo(80))
	})
}

func TestFlush(t *testing.T) {
	run(t, "waits for the send in flight, not for later ones", func(t *testing.T) {
		q := newQueue(t, slowSink[int](time.Second), flush.QueueOptions{})
		send(t, q, 1)
		synctest.Wait()
		start := time.Now()
		time.AfterFunc(time.Millisecond, func() { send(t, q, 2, 3) })
		expect.Equal(t, "Flush", q.Flush(t.Context()), nil)
		expect.Equal(t, "took", time.Since(start), time.Second)
		expect.Equal(t, "still open", q.Send(4), nil)
	})
	run(t, "ends with its context and keeps the messages", func(t *testing.T) {
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{})
		send(t, q, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		expect.Equal(t, "timed out", errors.Is(q.Flush(ctx), context.DeadlineExceeded), true)
		expect.Equal(t, "pending", q.Stats().Pending, 1)
	})
	run(t, "fails if a message is abandoned", func(t *testing.T) {
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{})
		send(t, q, 1)
		flushed := make(chan error)
		go func() { flushed <- q.Flush(t.Context()) }()
		_, _ = stop(q)
		expect.Equal(t, "abandoned", abandoned(<-flushed), 1)
	})
}

func TestDeadDestinationSlowsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dead := newQueue(t, slowSink[int](time.Hour), flush.QueueOptions{})
		live := newQueue(t, &flushtest.Sink[int]{}, flush.QueueOptions{})
		send(t, dead, upTo(100)...)
		send(t, live, upTo(100)...)
		synctest.Wait()
		expect.Equal(t, "delivered at once", live.Stats().Delivered, 100)
	})
}

func TestMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &flushtest.Sink[int]{}
		name := "metered " + strings.ToLower(rand.Text())
		q, _ := flush.NewQueue(name, sink, flush.QueueOptions{Capacity: 2})
		send(t, q, 1)
		synctest.Wait()
		sink.SetError(flush.RetryAfter(errDown, time.Hour))
		send(t, q, 2, 3)
		_ = q.Send(4)
		pass(7 * time.Second)

		families, err := metrics.Registry.Gather()
		expect.Equal(t, "Gather", err, nil)
		got := map[string]float64{}
		for _, family := range families {
			for _, m := range family.GetMetric() {
				key := []string{family.GetName()}
				for _, label := range m.GetLabel() {
					key = append(key, label.GetValue())
				}
				got[strings.Join(key, "/")] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
		for key, want := range map[string]float64{
			"depth": 2, "oldest_age_seconds": 7, "retries_total": 1, "messages_total/delivered": 1, "messages_total/refused": 1,
		} {
			expect.Equal(t, key, got["lastcall_queue_"+key+"/"+name], want)
		}
		_, _ = stop(q)
	})
}

func TestCollectorServesAnotherRegistryUntilTheQueueIsClosed(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	expect.NoError(t, registry.Register(flush.Collector()))
	name := rand.Text()
	listed := func() bool { return strings.Contains(fmt.Sprint(expect.Must(registry.Gather())), name) }

	q := expect.Must(flush.NewQueue(name, &flushtest.Sink[int]{}, flush.QueueOptions{Store: newStore().plain()}))
	expect.Equal(t, "listed while open", listed(), true)
	expect.NoError(t, q.OnShutdown(t.Context()))
	expect.Equal(t, "listed once closed", listed(), false)
	runtime.KeepAlive(q)
}

func TestIdleQueueIsSmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := flush.SinkFunc[int](func(_ context.Context, batch []flush.Item[int]) (int, error) {
			time.Sleep(time.Second)
			return len(batch), nil
		})
		const queues = 20
		before := liveHeap()
		var all []*flush.Queue[int]
		for range queues {
			q := newQueue(t, sink, flush.QueueOptions{Capacity: 1 << 30})
			send(t, q, upTo(5000)...)
			all = append(all, q)
		}
		pass(time.Minute)
		if each := (liveHeap() - before) / queues; each > 64<<10 {
			t.Errorf("an idle queue holds %d bytes after a backlog", each)
		}
		runtime.KeepAlive(all)
	})
}
