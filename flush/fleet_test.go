package flush_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"pgregory.net/rapid"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// fleet is replicas that share a store and a destination, and the truth about both.
type fleet struct {
	store  *memStore
	poison int // the value that the destination never takes

	mu        sync.Mutex
	sent      int
	confirmed []int
	arrivals  map[int][]flush.Item[int]
	// excused says that something happened which may cause duplicates: a kill, or an
	// answer of the store that left open who holds a blob.
	excused bool
}

// life is what happens to one replica.
type life struct {
	Workers, Capacity int
	SyncAfter         time.Duration
	Bursts            []time.Duration // the pause after each two messages and their Sync
	Sink              string
	SinkTime          time.Duration
	StoreTime         time.Duration // the longest of a call
	RefusedCall       int64
	AnswerIsLost      bool // the refused call takes effect all the same
	DiesAt            int64
}

func drawLife(kills bool) *rapid.Generator[life] {
	milliseconds := func(choices ...time.Duration) *rapid.Generator[time.Duration] {
		return rapid.Map(rapid.SampledFrom(choices), func(d time.Duration) time.Duration { return d * time.Millisecond })
	}
	return rapid.Custom(func(t *rapid.T) life {
		l := life{
			Workers:     rapid.IntRange(1, 3).Draw(t, "workers"),
			Capacity:    rapid.SampledFrom([]int{200, 10_000}).Draw(t, "capacity"),
			SyncAfter:   milliseconds(0, 50, 1000).Draw(t, "SyncAfter"),
			Bursts:      rapid.SliceOfN(milliseconds(0, 0, 0, 200, 3000, 12_000), 0, 45).Draw(t, "bursts"),
			Sink:        rapid.SampledFrom([]string{"well", "well", "down", "400", "500", "bad", "limited"}).Draw(t, "sink"),
			SinkTime:    milliseconds(0, 30, 700).Draw(t, "sink time"),
			StoreTime:   milliseconds(0, 10, 300).Draw(t, "store time"),
			RefusedCall: rapid.Int64Range(0, 100).Draw(t, "refused call"),
			DiesAt:      immortal,
		}
		if kills {
			l.AnswerIsLost = rapid.Bool().Draw(t, "answer is lost")
			l.DiesAt = rapid.Int64Range(1, 400).Draw(t, "dies at")
		}
		return l
	})
}

func (f *fleet) sink(l life, poisoned error) flush.Sink[int] {
	failures := map[string]error{
		"down": errDown, "400": err400, "500": err500, "bad": flush.BadDestination(errDown), "limited": flush.RetryAfter(errDown, time.Hour),
	}
	return flush.SinkFunc[int](func(ctx context.Context, batch []flush.Item[int]) (int, error) {
		item := batch[0]
		switch err := sleep.For(ctx, l.SinkTime); {
		case err != nil:
			return 0, err
		case failures[l.Sink] != nil:
			return 0, failures[l.Sink]
		case item.Value == f.poison:
			return 0, poisoned
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.arrivals[item.Value] = append(f.arrivals[item.Value], item)
		return 1, nil
	})
}

func (f *fleet) excuse() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.excused = true
}

// live runs one replica until it is killed or has stopped.
func (f *fleet) live(l life, poisoned error, alone bool) {
	p := newProcess(l.DiesAt)
	var calls atomic.Int64
	store := f.store.through(func(ctx context.Context, op string, apply func() error) error {
		if err := sleep.For(ctx, l.StoreTime/4+rand.N(l.StoreTime*3/4+1)); err != nil {
			return err
		}
		if calls.Add(1) != l.RefusedCall {
			return p.do(ctx, op, apply)
		}
		if l.AnswerIsLost {
			_ = p.do(ctx, op, apply)
		}
		if op == "delete" && !alone {
			f.excuse()
		}
		return errDown
	})
	q, _ := flush.NewQueue("alerts", inProcess(p, f.sink(l, poisoned)), flush.QueueOptions{
		Store: store, Workers: l.Workers, Capacity: l.Capacity, SyncAfter: l.SyncAfter, Logger: logr.Discard(),
	})
	var unconfirmed []int
	confirmIf := func(err error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if err == nil && !p.dead() {
			f.confirmed, unconfirmed = append(f.confirmed, unconfirmed...), nil
		}
	}
	for _, pause := range l.Bursts {
		f.mu.Lock()
		for range 2 { // so that no refused message is a lone one
			if f.sent++; q.Send(f.sent) == nil {
				unconfirmed = append(unconfirmed, f.sent)
			}
		}
		f.mu.Unlock()
		confirmIf(q.Sync(context.Background()))
		time.Sleep(pause)
	}
	ctx, cancel := context.WithTimeout(context.Background(), ceiling)
	defer cancel()
	confirmIf(q.OnShutdown(ctx))
	if p.dead() {
		f.excuse()
	}
}

func TestFleetLosesNoConfirmedMessage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, checkFleet) })
}

func checkFleet(t *rapid.T) {
	f := &fleet{store: newStore(), poison: rapid.IntRange(0, 40).Draw(t, "poison"), arrivals: map[int][]flush.Item[int]{}}
	poisoned := []error{err400, err500}[rapid.IntRange(0, 1).Draw(t, "its answer")]
	kills := rapid.Bool().Draw(t, "kills")
	slots := rapid.SliceOfN(rapid.SliceOfN(drawLife(kills), 1, 3), 1, 3).Draw(t, "replicas")
	var replicas sync.WaitGroup
	for _, lives := range slots {
		replicas.Go(func() {
			for _, l := range lives {
				f.live(l, poisoned, len(slots) == 1)
			}
		})
	}
	replicas.Wait()

	last, _ := flush.NewQueue("alerts", f.sink(life{}, flush.Permanent(errDown)), flush.QueueOptions{Store: f.store.plain(), Logger: logr.Discard()})
	pass(35 * time.Second)
	_ = last.OnShutdown(context.Background())

	if !kills && len(f.confirmed) != f.sent {
		t.Errorf("clean stops confirmed %d of %d messages", len(f.confirmed), f.sent)
	}
	for _, value := range f.confirmed {
		if len(f.arrivals[value]) == 0 && value != f.poison {
			t.Errorf("%d was confirmed and then lost", value)
		}
	}
	for value, items := range f.arrivals {
		if len(items) > 1 && !f.excused {
			t.Errorf("%d arrived %d times, with nothing to excuse it", value, len(items))
		}
		if slices.ContainsFunc(items, func(item flush.Item[int]) bool { return item.ID != items[0].ID || !item.Time.Equal(items[0].Time) }) {
			t.Errorf("%d changed its ID or time: %v", value, items)
		}
	}
	if left := len(f.store.content()); left > 0 {
		t.Errorf("%d blobs are left", left)
	}
}
