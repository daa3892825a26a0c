//go:build unix

package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
	"github.com/lastcall-k8s/lastcall/test/chaos/internal/replica"
)

var (
	seed        = flag.Uint64("seed", 1, "of the replicas' plans and faults")
	generations = flag.Int("generations", 7, "how often each replica is replaced")
)

func TestMain(m *testing.M) {
	if os.Getenv(replica.PlanVar) == "" {
		os.Exit(testenv.Run(m))
	}
	r := replica.New()
	r.Run(flush.QueueOptions{Store: openStore(r.Store, r.FlakyProxy), SyncAfter: r.SyncAfter})
}

type tests = map[string]func(*testing.T, *fleet)

// onBothStores runs the tests all at once, since they mostly wait. Each has a store
// of its own, so that no spare copy from another hides a loss.
func onBothStores(t *testing.T, all tests) {
	t.Parallel()
	kubeconfig := storeUser(t)
	var wg sync.WaitGroup
	for name, test := range all {
		wg.Go(func() {
			t.Run("dirstore/"+name, func(t *testing.T) { test(t, newFleet(t, replica.Location{Dir: t.TempDir()})) })
		})
		wg.Go(func() {
			t.Run("secretstore/"+name, func(t *testing.T) {
				test(t, newFleet(t, replica.Location{Namespace: testenv.Namespace(t), Kubeconfig: kubeconfig}))
			})
		})
	}
	wg.Wait()
}

func TestClaimantKilledAfterEachStep(t *testing.T) {
	const backlog = 30
	killed := func(claimant plan, signal syscall.Signal) func(*testing.T, *fleet) {
		return func(t *testing.T, f *fleet) {
			f.park(plan{Send: backlog})
			p := f.start(claimant)
			if signal != 0 {
				p.reaches("outage")
			}
			f.stop(p, signal)
			f.drain(plan{})
			if sum := f.audit(); sum.Kills != 1 || sum.HandedOver != backlog {
				t.Errorf("want 1 kill and %d messages handed over, got %+v", backlog, sum)
			}
		}
	}
	onBothStores(t, tests{
		"reading":             killed(plan{KillAfter: "get 1"}, 0),
		"copying":             killed(plan{KillAfter: "copy 1"}, 0),
		"winning":             killed(plan{KillAfter: "delete 1"}, 0),
		"delivering some":     killed(plan{KillAfter: "deliver 2", SinkTakes: -1}, 0),
		"finishing":           killed(plan{KillAfter: "delete 2", SinkTakes: -1}, 0),
		"copying the rest":    killed(plan{KillAfter: "copy 2", SinkTakes: 20}, 0),
		"dropping the rest":   killed(plan{KillAfter: "delete 2", SinkTakes: 20}, 0),
		"copying to put back": killed(plan{KillAfter: "copy 2", SinkTakes: 7}, syscall.SIGTERM),
		"putting back":        killed(plan{KillAfter: "delete 2", SinkTakes: 7}, syscall.SIGTERM),
	})
}

func TestSenderKilledAfterEachStep(t *testing.T) {
	killed := func(send int, step string, signal syscall.Signal) func(*testing.T, *fleet) {
		return func(t *testing.T, f *fleet) {
			f.stop(f.start(plan{Send: send, Sync: true, KillAfter: step}), signal)
			f.drain(plan{})
			if sum := f.audit(); sum.Kills != 1 || sum.Confirmed == 0 {
				t.Errorf("want 1 kill after a confirmed message, got %+v", sum)
			}
		}
	}
	onBothStores(t, tests{
		"sending":               killed(5, "sent 3", 0),
		"saving":                killed(5, "put 3", 0),
		"confirming":            killed(5, "synced 3", 0),
		"merging":               killed(50, "copy 1", 0),
		"deleting the first":    killed(50, "delete 1", 0),
		"deleting more of them": killed(50, "delete 20", 0),
		"a heartbeat":           killed(5, "alive 1", 0),
		"the farewell":          killed(5, "left 1", syscall.SIGTERM),
	})
}

// These wait for the queue's own timers.
func TestSlowTroubles(t *testing.T) {
	onBothStores(t, tests{
		"a kill after SyncAfter":       testKillAfterSyncAfter,
		"a kill after the signal":      testKillAfterTheSignal,
		"restarts on a slow store":     testCleanRestarts(0),
		"restarts on a refusing store": testCleanRestarts(0.1),
		"everything is refused":        testEverythingRefused,
		"one message gets a 400":       testPoison(http.StatusBadRequest),
		"one message gets a 500":       testPoison(http.StatusInternalServerError),
	})
}

// A living replica watches the other one die, and must wait for the real expiry.
func testKillAfterSyncAfter(t *testing.T, f *fleet) {
	f.realExpiry = true
	p := f.start(plan{Send: 30})
	survivor := f.start(plan{SinkTakes: -1})
	f.awaitEvent(p, "alive")
	expect.Equal(t, "deliveries while the owner lives", len(survivor.all("deliver")), 0)
	f.stop(p, syscall.SIGKILL)
	f.awaitEmptyStore(survivor)
	f.stop(survivor, syscall.SIGTERM)
	f.wantHandedOverOnce(30)
}

// The replica goes on trying its sink, so only the early save can have put anything.
func testKillAfterTheSignal(_ *testing.T, f *fleet) {
	f.stop(f.start(plan{Send: 30, Outage: replica.Silent, KillAfter: "put 1"}), syscall.SIGTERM)
	f.drain(plan{})
	f.wantHandedOverOnce(30)
}

func testCleanRestarts(refusalRate float64) func(*testing.T, *fleet) {
	return func(_ *testing.T, f *fleet) {
		for range 4 {
			f.park(plan{Send: 10})
		}
		rng := rand.New(rand.NewPCG(*seed, 0))
		for range 10 {
			live(f, rng, plan{Seed: rng.Uint64(), SinkTakes: rng.IntN(5), SlowStore: true, RefusalRate: refusalRate}, syscall.SIGTERM)
		}
		f.drain(plan{})
		f.wantHandedOverOnce(40)
	}
}

func testEverythingRefused(_ *testing.T, f *fleet) {
	f.park(plan{Send: 30})
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGTERM} {
		p := f.start(plan{Outage: replica.Refusing})
		if !p.await(patience, func() bool { return len(p.all("outage")) > 10 }) {
			f.t.Errorf("%s did not try other messages", p.plan.Name)
		}
		f.stop(p, signal)
	}
	f.drain(plan{})
	f.wantHandedOverOnce(30)
}

func testPoison(status int) func(*testing.T, *fleet) {
	return func(t *testing.T, f *fleet) {
		f.park(plan{Send: 40, Poison: status})
		f.stop(f.start(plan{SinkTakes: -1, KillAfter: "poison 1"}), 0)
		p := f.start(plan{SinkTakes: -1})
		if !p.await(patience, func() bool { return p.delivered("replica-0/39") }) {
			t.Error("the last message did not get past the one that fails")
		}
		f.stop(p, syscall.SIGTERM)
		f.drain(plan{TakesPoison: true})
		if sum := f.audit(); sum.Kills != 1 || sum.HandedOver != 40 || sum.Rejected != 0 {
			t.Errorf("want 1 kill, 40 messages handed over and none rejected; got %+v", sum)
		}
	}
}

func TestChaos(t *testing.T) {
	run := func(stormy bool) func(*testing.T, *fleet) {
		return func(t *testing.T, f *fleet) {
			f.park(plan{Send: 30})
			var wg sync.WaitGroup
			for slot := range uint64(3) {
				rng := rand.New(rand.NewPCG(*seed, slot))
				wg.Go(func() {
					for generation := range *generations {
						p, signal := calmPlan(rng), syscall.SIGTERM
						if stormy {
							addFaults(rng, &p)
						}
						if stormy && (generation+int(slot))%3 == 0 {
							step := []string{"get", "put", "copy", "delete", "deliver", "synced"}[rng.IntN(6)]
							p.KillAfter, signal = fmt.Sprint(step, " ", 1+rng.IntN(3)), syscall.SIGKILL
						}
						live(f, rng, p, signal)
					}
				})
			}
			wg.Wait()
			f.drain(plan{}, plan{}, plan{})
			sum := f.audit()
			t.Logf("seed %d: %+v", *seed, sum)
			expect.Equal(t, "rejected", sum.Rejected, 0)
			if sum.HandedOver < 30 || sum.Confirmed == 0 || stormy != (sum.Kills > 0) {
				t.Error("the run did not test what it was meant to")
			}
		}
	}
	onBothStores(t, tests{
		"SIGTERMs and outages":  run(false),
		"also kills and errors": run(true),
	})
}

// calmPlan returns a random plan that gives no excuse for a duplicate.
func calmPlan(rng *rand.Rand) plan {
	p := plan{
		Seed: rng.Uint64(), Send: rng.IntN(30), Sync: rng.IntN(2) == 0, SyncAfter: time.Duration(rng.IntN(2)) * 20 * time.Millisecond,
		SinkTakes: []int{-1, 0, 3, 12, 40}[rng.IntN(5)], SlowStore: rng.IntN(4) == 0,
	}
	if p.SinkTakes == 0 && rng.IntN(2) == 0 {
		p.Outage = replica.Refusing
	}
	return p
}

func addFaults(rng *rand.Rand, p *plan) {
	p.RefusalRate = []float64{0.08, 0.15, 0.25}[rng.IntN(3)]
	p.LossRate = p.RefusalRate
	if rng.IntN(4) == 0 {
		p.Outage = replica.Silent
	}
}

// live runs one replica, up to a random point in its work.
func live(f *fleet, rng *rand.Rand, plan plan, signal syscall.Signal) {
	steps := rng.IntN(12)
	p := f.start(plan)
	p.reaches("ready")
	calls := func() int { return len(p.all("list", "get", "put", "copy", "delete")) }
	before := calls()
	p.await(1500*time.Millisecond, func() bool { return calls() >= before+steps })
	f.stop(p, signal)
}
