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
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// fleet is replicas that share a store and a destination, and the truth about both.
type fleet struct {
	store  *memStore
	poison int          // It is the value that the destination never takes,
	answer error        // and this is what it says to it.
	busy   atomic.Int64 // It is serving so many calls.

	mu        sync.Mutex
	random    *rand.Rand
	sent      int
	confirmed []int
	arrivals  map[int][]flush.Item[int]
	// excused says that something happened which may cause duplicates: a kill, or an
	// answer of the store that left open who holds a blob.
	excused bool
}

// life is what happens to one replica. Apart from Workers, its options are the defaults.
type life struct {
	Workers  int
	Bursts   []time.Duration // There is a pause after each three messages and their Sync.
	LongRest bool            // The replica then lives for over an hour.

	Trouble  string // It says which calls the destination fails,
	Answer   string // and this says how.
	SinkTime time.Duration

	StoreTime    time.Duration // It is the longest of a call.
	RefusedCall  int64
	RefusalRate  float64
	AnswerIsLost bool // A refused call takes effect all the same.
	DiesAt       int64
}

var fleetAnswers = map[string]error{
	"400": err400, "403": err403, "500": err500, "timeout": errHang, "panic": errPanic,
	"plain": errDown, "bad": flush.BadDestination(errDown), "wait": flush.RetryAfter(errDown, 40*time.Second),
	"409": flush.RetryAfter(err500, 2*time.Second),
}

func drawLife(stormy bool) *rapid.Generator[life] {
	milliseconds := func(choices ...time.Duration) *rapid.Generator[time.Duration] {
		return rapid.Map(rapid.SampledFrom(choices), func(d time.Duration) time.Duration { return d * time.Millisecond })
	}
	return rapid.Custom(func(t *rapid.T) life {
		l := life{
			Workers:     rapid.SampledFrom([]int{1, 8}).Draw(t, "workers"),
			Bursts:      rapid.SliceOfN(milliseconds(0, 0, 0, 200, 3000, 12_000), 0, 45).Draw(t, "bursts"),
			LongRest:    rapid.IntRange(0, 19).Draw(t, "long rest") == 10,
			Trouble:     rapid.SampledFrom([]string{"none", "all", "shard", "overload", "random"}).Draw(t, "trouble"),
			Answer:      rapid.SampledFrom([]string{"400", "403", "409", "500", "timeout", "panic", "plain", "bad", "wait"}).Draw(t, "answer"),
			SinkTime:    milliseconds(0, 30, 700).Draw(t, "sink time"),
			StoreTime:   milliseconds(0, 10, 200).Draw(t, "store time"),
			RefusedCall: rapid.Int64Range(0, 100).Draw(t, "refused call"),
			DiesAt:      immortal,
		}
		if stormy {
			l.RefusalRate = rapid.SampledFrom([]float64{0, 0.1, 0.5}).Draw(t, "refusal rate")
			l.AnswerIsLost = rapid.Bool().Draw(t, "answer is lost")
			if rapid.Bool().Draw(t, "killed") {
				l.DiesAt = rapid.Int64Range(1, 600).Draw(t, "dies at")
			}
		}
		return l
	})
}

func (f *fleet) roll() float64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.random.Float64()
}

func (f *fleet) sink(l life) flush.Sink[int] {
	return flush.SinkFunc[int](func(ctx context.Context, batch []flush.Item[int]) (int, error) {
		item, calls := batch[0], f.busy.Add(1)
		err := sleep.For(ctx, l.SinkTime)
		f.busy.Add(-1)
		fails := map[string]bool{"all": true, "shard": item.Value%4 == 0, "overload": calls > 2, "random": f.roll() < 0.5}
		switch {
		case err != nil:
			return 0, err
		case fails[l.Trouble]:
			return 0, act(ctx, fleetAnswers[l.Answer])
		case item.Value == f.poison:
			return 0, act(ctx, f.answer)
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

func (f *fleet) flakyStore(l life, p *process, alone bool) flush.Store {
	var calls atomic.Int64
	return f.store.through(func(ctx context.Context, op string, apply func() error) error {
		if err := sleep.For(ctx, time.Duration(float64(l.StoreTime)*(1+3*f.roll())/4)); err != nil {
			return err
		}
		if calls.Add(1) != l.RefusedCall && f.roll() >= l.RefusalRate {
			return p.do(ctx, op, apply)
		}
		if l.AnswerIsLost {
			_ = p.do(ctx, op, apply)
		}
		if op == "delete" && !alone || l.AnswerIsLost || l.RefusalRate > 0 {
			f.excuse()
		}
		return errDown
	})
}

// live runs one replica until it is killed or has stopped.
func (f *fleet) live(t *rapid.T, l life, alone bool) {
	p := newProcess(l.DiesAt)
	q, _ := flush.NewQueue(queueName, inProcess(p, f.sink(l)), flush.QueueOptions{
		Store: f.flakyStore(l, p, alone), Workers: l.Workers, Logger: logr.Discard(),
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
		for range 3 {
			if f.sent++; q.Send(f.sent) == nil {
				unconfirmed = append(unconfirmed, f.sent)
			}
		}
		f.mu.Unlock()
		confirmIf(q.Sync(context.Background()))
		time.Sleep(pause)
	}
	for minutes := 0; l.LongRest && minutes < 70 && !p.dead(); minutes++ {
		time.Sleep(time.Minute)
	}
	ctx, cancel := context.WithTimeout(context.Background(), ceiling)
	defer cancel()
	start := time.Now()
	confirmIf(q.OnShutdown(ctx))
	if s := q.Stats(); s.Pending != 0 || s.Accepted != s.Delivered+s.Rejected+s.Parked+s.Abandoned || time.Since(start) > ceiling {
		t.Errorf("a replica stopped after %v with %+v", time.Since(start), s)
	}
	if p.dead() {
		f.excuse()
	}
}

// Run many more cases with
//
//	go test ./flush -run Fleet -rapid.checks 10000 -timeout 0
func TestFleetLosesNoConfirmedMessage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, checkFleet) })
}

func checkFleet(t *rapid.T) {
	f := &fleet{
		store:    newStore(),
		poison:   rapid.IntRange(0, 40).Draw(t, "poison"),
		answer:   fleetAnswers[rapid.SampledFrom([]string{"400", "403", "500", "timeout", "panic"}).Draw(t, "its answer")],
		random:   rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)),
		arrivals: map[int][]flush.Item[int]{},
	}
	stormy := rapid.Bool().Draw(t, "kills and a flaky store")
	slots := rapid.SliceOfN(rapid.SliceOfN(drawLife(stormy), 1, 3), 1, 3).Draw(t, "replicas")
	var replicas sync.WaitGroup
	for _, lives := range slots {
		replicas.Go(func() {
			for _, l := range lives {
				f.live(t, l, len(slots) == 1)
			}
		})
	}
	replicas.Wait()

	// The destination is well at last, but for the one message. What is then left in
	// the store, and what was rejected, goes to sinks that take anything.
	drain := func(name string, sink flush.Sink[int], d time.Duration) {
		q, _ := flush.NewQueue(name, sink, flush.QueueOptions{Store: f.store.plain(), Logger: logr.Discard()})
		pass(d)
		if err := q.OnShutdown(context.Background()); err != nil {
			t.Errorf("the last queue: %v", err)
		}
	}
	var stored, rejected flushtest.Sink[int]
	drain(queueName, f.sink(life{}), 4*time.Minute)
	drain(queueName, &stored, 35*time.Second)
	drain(queueName+"/rejected", &rejected, time.Second)
	f.audit(t, stormy, stored.Values(), rejected.Values())
	if len(rejected.Values()) > 0 && !slices.ContainsFunc(slices.Concat(slots...), func(l life) bool { return l.LongRest }) {
		t.Errorf("%v were rejected, though no replica lived for an hour", rejected.Values())
	}
}

func (f *fleet) audit(t *rapid.T, stormy bool, stored, rejected []int) {
	if !stormy && len(f.confirmed) != f.sent {
		t.Errorf("clean stops confirmed %d of %d messages", len(f.confirmed), f.sent)
	}
	for _, value := range f.confirmed {
		if len(f.arrivals[value]) == 0 && !slices.Contains(stored, value) && !slices.Contains(rejected, value) {
			t.Errorf("%d was confirmed and then lost", value)
		}
	}
	if good := without(stored, f.poison); len(good) > 0 {
		t.Errorf("%v did not arrive when the destination was well", good)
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
