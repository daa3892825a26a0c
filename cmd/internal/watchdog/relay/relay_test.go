package relay

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"pgregory.net/rapid"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

const (
	lookupTime  = 10 * time.Millisecond
	receiptTime = 50 * time.Millisecond
)

// world is what the replicas share.
type world struct {
	mu       sync.Mutex
	reports  map[string]int
	receipts map[string]bool
	answer   func(context.Context) Receipt // If set, it answers every lookup.
}

func newWorld() *world { return &world{reports: map[string]int{}, receipts: map[string]bool{}} }

func (w *world) set(answer func(context.Context) Receipt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answer = answer
}

// after returns how often an incident has been reported, after a while.
func (w *world) after(d time.Duration, id string) int {
	time.Sleep(d)
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.reports[id]
}

// replica is one process.
type replica struct {
	*Relay
	world       *world
	alive, work context.Context
	die, signal context.CancelFunc
	loops       sync.WaitGroup
}

func (w *world) start(ctx context.Context, leaderElection bool) *replica {
	r := &replica{world: w}
	r.alive, r.die = context.WithCancel(ctx)
	r.work, r.signal = context.WithCancel(r.alive)
	r.Relay = New(r, leaderElection, logr.Discard())
	r.loops.Go(func() { r.standBy(r.work) })
	return r
}

func (r *replica) elect() *replica {
	r.loops.Go(func() { r.lead(r.work) })
	return r
}

// stop returns when the replica would release its lease.
func (r *replica) stop() {
	r.signal()
	r.loops.Wait()
	r.die()
}

func (r *replica) Report(i incident.Incident) {
	r.world.mu.Lock()
	defer r.world.mu.Unlock()
	if r.alive.Err() != nil {
		return
	}
	r.world.reports[i.ID]++
	time.AfterFunc(receiptTime, func() {
		r.world.mu.Lock()
		defer r.world.mu.Unlock()
		r.world.receipts[i.ID] = r.world.receipts[i.ID] || r.alive.Err() == nil
	})
}

func (r *replica) Receipt(ctx context.Context, i incident.Incident) Receipt {
	r.world.mu.Lock()
	answer, present := r.world.answer, r.world.receipts[i.ID]
	r.world.mu.Unlock()
	switch {
	case answer != nil:
		return answer(ctx)
	case sleep.For(ctx, lookupTime) != nil:
		return Unknown
	case present:
		return Present
	}
	return Absent
}

func (r *replica) FlushReceipts(ctx context.Context) {
	_ = sleep.For(ctx, receiptTime+time.Millisecond)
}

func see(id string, replicas ...*replica) {
	for _, r := range replicas {
		r.Add(incident.Incident{ID: id}, false)
	}
}

func always(receipt Receipt) func(context.Context) Receipt {
	return func(context.Context) Receipt { return receipt }
}

func silence(ctx context.Context) Receipt {
	<-ctx.Done()
	return Unknown
}

// scenario runs on the fake clock, and ends every replica afterwards.
func scenario(t *testing.T, name string, play func(*testing.T, *world, func() *replica)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			w := newWorld()
			play(t, w, func() *replica { return w.start(ctx, true) })
			cancel()
			time.Sleep(time.Minute)
		})
	})
}

func TestLeaders(t *testing.T) {
	scenario(t, "a new leader reports only what the old one did not", func(t *testing.T, w *world, start func() *replica) {
		old, next := start().elect(), start()
		see("before", old, next)
		expect.Equal(t, "at once", w.after(time.Second, "before"), 1)
		old.die()
		see("gap", next)
		expect.Equal(t, "with no leader", w.after(15*time.Second, "gap"), 0)
		next.elect()
		expect.Equal(t, "the gap", w.after(time.Second, "gap"), 1)
		expect.Equal(t, "before the gap", w.after(time.Hour, "before"), 1)
	})
	scenario(t, "a standby whose watch lags repeats nothing", func(t *testing.T, w *world, start func() *replica) {
		old, next := start().elect(), start()
		see("last", old)
		old.stop()
		see("last", next.elect())
		expect.Equal(t, "reports", w.after(time.Hour, "last"), 1)
	})
	scenario(t, "a former leader is silent", func(t *testing.T, w *world, start func() *replica) {
		old := start().elect()
		old.signal()
		synctest.Wait()
		see("late", old)
		expect.Equal(t, "reports", w.after(time.Hour, "late"), 0)
	})
	scenario(t, "unless it is alone", func(t *testing.T, w *world, _ func() *replica) {
		only := w.start(t.Context(), false).elect()
		defer only.stop()
		only.signal()
		synctest.Wait()
		see("late", only)
		expect.Equal(t, "reports", w.after(0, "late"), 1)
	})
	scenario(t, "a silent API server delays reports by one timeout", func(t *testing.T, w *world, start func() *replica) {
		w.set(silence)
		r := start()
		for n := range 100 {
			see(fmt.Sprint(n), r)
		}
		r.elect()
		expect.Equal(t, "reports", w.after(lookupTimeout+time.Second, "99"), 1)
		see("last", r)
		signalled := time.Now()
		r.stop()
		expect.Equal(t, "the stop", time.Since(signalled), stepDown)
		expect.Equal(t, "reports of the last", w.after(0, "last"), 1)
	})
	scenario(t, "alone, it asks only about what came before its start", func(t *testing.T, w *world, _ func() *replica) {
		w.set(always(Present))
		r := w.start(t.Context(), false).elect()
		defer r.stop()
		r.Add(incident.Incident{ID: "old"}, true)
		see("new", r)
		expect.Equal(t, "the new one", w.after(0, "new"), 1)
		expect.Equal(t, "the old one", w.after(time.Hour, "old"), 0)
	})
}

func TestStandbys(t *testing.T) {
	scenario(t, "it reports what a young leader never saw", func(t *testing.T, w *world, start func() *replica) {
		see("gap", start())
		start().elect()
		expect.Equal(t, "in time", w.after(overdue-time.Second, "gap"), 0)
		expect.Equal(t, "overdue", w.after(2*standbyInterval, "gap"), 1)
		expect.Equal(t, "later", w.after(time.Hour, "gap"), 1)
	})
	scenario(t, "it trusts the leader where there can be no receipt", func(t *testing.T, w *world, start func() *replica) {
		w.set(always(Impossible))
		see("kill", start().elect(), start())
		expect.Equal(t, "reports", w.after(time.Hour, "kill"), 1)
	})
	scenario(t, "it holds an incident through an outage, for a bounded time", func(t *testing.T, w *world, start func() *replica) {
		w.set(silence)
		r := start()
		see("too old", r)
		time.Sleep(maxAge / 2)
		see("held", r)
		time.Sleep(maxAge/2 + time.Minute)
		w.set(nil)
		expect.Equal(t, "held", w.after(time.Minute, "held"), 1)
		expect.Equal(t, "too old", w.after(0, "too old"), 0)
	})
	scenario(t, "it takes over an undelivered report as the leader, or after a long wait", func(t *testing.T, w *world, start func() *replica) {
		w.set(always(Undelivered))
		r := start()
		see("old", r)
		expect.Equal(t, "while the leader may deliver it", w.after(maxAge-time.Minute, "old"), 0)
		see("new", r)
		expect.Equal(t, "after that", w.after(2*time.Minute+time.Second, "old"), 1)
		r.elect()
		expect.Equal(t, "as the leader", w.after(time.Second, "new"), 1)
	})
	scenario(t, "it holds a bounded number", func(t *testing.T, _ *world, start func() *replica) {
		r := start()
		for range maxHeld + 10 {
			see("kill", r)
		}
		expect.Equal(t, "held", len(r.takeAll(standby)), maxHeld)
	})
}

// Leaders stop and crash while kills come four times a second.
func TestNoKillIsLostAndOnlyACrashRepeatsOne(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		type term struct {
			Kills   int
			Crashes bool
		}
		terms := rapid.SliceOfN(rapid.Custom(func(rt *rapid.T) term {
			return term{rapid.IntRange(0, 20).Draw(rt, "kills"), rapid.Bool().Draw(rt, "crashes")}
		}), 1, 6).Draw(rt, "terms")
		lastPause := time.Duration(rapid.IntRange(0, 100).Draw(rt, "ms from a kill to the end of a term")) * time.Millisecond
		w := newWorld()
		var kills, crashes int
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			leader, next := w.start(ctx, true).elect(), w.start(ctx, true)
			kill := func(n int, seenBy ...*replica) {
				for range n {
					time.Sleep(250 * time.Millisecond)
					kills++
					see(fmt.Sprint(kills), seenBy...)
				}
			}
			for _, term := range terms {
				kill(term.Kills+1, leader, next)
				time.Sleep(lastPause)
				if term.Crashes {
					crashes++
					leader.die()
					kill(60, next)
				} else {
					leader.stop()
				}
				leader, next = next.elect(), w.start(ctx, true)
			}
			time.Sleep(time.Minute)
			cancel()
			time.Sleep(time.Minute)
		})
		repeats := -kills
		for _, n := range w.reports {
			repeats += n
		}
		if len(w.reports) != kills || repeats > crashes {
			rt.Fatalf("%d of %d kills were reported, with %d repeats after %d crashes", len(w.reports), kills, repeats, crashes)
		}
	})
}
