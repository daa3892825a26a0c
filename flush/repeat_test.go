package flush_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// remote is a destination that acts on a request even if the caller stops
// waiting for the answer, as most servers do.
type remote struct {
	delay time.Duration

	mu  sync.Mutex
	got []int
}

func (r *remote) Deliver(ctx context.Context, batch []flush.Item[int]) (int, error) {
	r.mu.Lock()
	r.got = append(r.got, batch[0].Value)
	r.mu.Unlock()
	if err := sleep.For(ctx, r.delay); err != nil {
		return 0, err
	}
	return 1, nil
}

func (r *remote) values() []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.got)
}

func TestParkingABacklogRepeatsNothing(t *testing.T) {
	for _, delay := range []time.Duration{70 * time.Millisecond, 300 * time.Millisecond, 1900 * time.Millisecond} {
		run(t, fmt.Sprint("calls of ", delay), func(t *testing.T) {
			store, first := newStore(), &remote{delay: delay}
			q := newQueue[int](t, first, flush.QueueOptions{Store: store.plain()})
			send(t, q, upTo(200)...)
			took, err := stop(q)
			expect.NoError(t, err)
			between(t, "the shutdown", took, parkAt*3/4, parkAt)
			second := pickUp[int](t, store, flush.QueueOptions{})
			pass(time.Minute)
			expect.Equal(t, "arrivals", len(first.values())+len(second.Values()), 200)
			same(t, append(first.values(), second.Values()...), upTo(200))
		})
	}
}

func TestDeliveryUsesAllItsTimeIfTheStoreRefuses(t *testing.T) {
	run(t, "the last call just fits", func(t *testing.T) {
		const delay = 300 * time.Millisecond
		q := newQueue[int](t, &remote{delay: delay}, flush.QueueOptions{Store: newStore().failing("put", errDown)})
		send(t, q, upTo(int(parkAt/delay))...)
		_, err := stop(q)
		expect.NoError(t, err)
	})
}

func TestAKillRepeatsAtMostASecondOfASmallBacklog(t *testing.T) {
	for lifetime := time.Second; lifetime < 12*time.Second; lifetime += 1100 * time.Millisecond {
		run(t, fmt.Sprint("after ", lifetime), func(t *testing.T) {
			store, p, first := newStore(), newProcess(immortal), &remote{delay: 300 * time.Millisecond}
			q := newQueue(t, inProcess[int](p, first), flush.QueueOptions{Store: store.through(p.do)})
			send(t, q, upTo(60)...)
			expect.NoError(t, q.Sync(t.Context()))
			pass(lifetime)
			p.kill()
			second := pickUp[int](t, store, flush.QueueOptions{})
			pass(35 * time.Second)
			all := sorted(append(first.values(), second.Values()...))
			atMost(t, "repeats", len(all)-60, 4) // Three calls fit in a second, and one is in flight.
			same(t, slices.Compact(all), upTo(60))
		})
	}
}
