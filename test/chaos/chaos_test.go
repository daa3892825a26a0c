//go:build unix

package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

var (
	seed        = flag.Uint64("seed", 1, "of the replicas' plans and faults")
	generations = flag.Int("generations", 7, "how often each of the three replicas is replaced")
)

func TestMain(m *testing.M) {
	if encoded := os.Getenv(planVar); encoded != "" {
		runReplica(encoded)
		return
	}
	os.Exit(testenv.Run(m))
}

// onBothStores runs the tests all at once, since they mostly wait.
func onBothStores(t *testing.T, tests map[string]func(*testing.T, *fleet)) {
	testenv.Config(t)
	kubeconfig := expect.Must(testenv.User(t, "replica", "system:masters").KubeConfig())
	var wg sync.WaitGroup
	for name, test := range tests {
		wg.Go(func() {
			t.Run("dirstore/"+name, func(t *testing.T) { test(t, newFleet(t, location{Dir: t.TempDir()})) })
		})
		wg.Go(func() {
			t.Run("secretstore/"+name, func(t *testing.T) {
				test(t, newFleet(t, location{Namespace: testenv.Namespace(t), Kubeconfig: kubeconfig}))
			})
		})
	}
	wg.Wait()
}

// Each step has a store of its own, so that no spare copy from another hides a loss.
func TestClaimantKilledAfterEachStep(t *testing.T) {
	const backlog = 30
	killed := func(claimant plan, signal syscall.Signal) func(*testing.T, *fleet) {
		return func(t *testing.T, f *fleet) {
			f.park(backlog)
			p := f.start(claimant)
			if signal != 0 {
				p.reaches("outage")
			}
			f.stop(p, signal)
			f.drain(1)
			if sum := f.audit(); sum.Kills != 1 || sum.HandedOver != backlog {
				t.Errorf("want 1 kill and %d messages handed over, got %+v", backlog, sum)
			}
		}
	}
	onBothStores(t, map[string]func(*testing.T, *fleet){
		"reading":             killed(plan{KillAfter: "get 1"}, 0),
		"copying":             killed(plan{KillAfter: "put 1"}, 0),
		"winning":             killed(plan{KillAfter: "delete 1"}, 0),
		"delivering some":     killed(plan{KillAfter: "deliver 2", SinkTakes: -1}, 0),
		"finishing":           killed(plan{KillAfter: "delete 2", SinkTakes: -1}, 0),
		"copying to renew":    killed(plan{KillAfter: "put 2", SinkTakes: 7}, 0),
		"renewing":            killed(plan{KillAfter: "delete 2", SinkTakes: 7}, 0),
		"copying to put back": killed(plan{KillAfter: "put 2", SinkTakes: 7}, syscall.SIGTERM),
		"putting back":        killed(plan{KillAfter: "delete 2", SinkTakes: 7}, syscall.SIGTERM),
	})
}

func TestChaos(t *testing.T) {
	run := func(stormy bool) func(*testing.T, *fleet) {
		return func(t *testing.T, f *fleet) {
			f.park(30)
			var wg sync.WaitGroup
			for slot := range uint64(3) {
				rng := rand.New(rand.NewPCG(*seed, slot))
				wg.Go(func() {
					for generation := range *generations {
						live(f, rng, stormy, stormy && (generation+int(slot))%3 == 0)
					}
				})
			}
			wg.Wait()
			f.drain(3)
			sum := f.audit()
			t.Logf("seed %d: %+v", *seed, sum)
			if sum.HandedOver < 30 || stormy != (sum.Kills > 0) {
				t.Error("the run did not test what it was meant to")
			}
		}
	}
	onBothStores(t, map[string]func(*testing.T, *fleet){
		"SIGTERMs and outages":  run(false),
		"also kills and errors": run(true),
	})
}

// live runs one replica with a random plan, up to a random point in its work.
func live(f *fleet, rng *rand.Rand, stormy, doomed bool) {
	plan := plan{Seed: rng.Uint64(), Send: rng.IntN(30), SinkTakes: []int{-1, 0, 3, 12, 40}[rng.IntN(5)]}
	signal := syscall.SIGTERM
	if stormy {
		plan.ErrorRate, plan.Silent = []float64{0.15, 0.3, 0.5}[rng.IntN(3)], rng.IntN(4) == 0
	}
	if doomed {
		step := []string{"get", "put", "delete", "deliver"}[rng.IntN(4)]
		plan.Send, plan.KillAfter, signal = 0, fmt.Sprint(step, " ", 1+rng.IntN(3)), syscall.SIGKILL
	}
	steps := rng.IntN(12)

	p := f.start(plan)
	p.reaches("ready")
	p.await(1500*time.Millisecond, func() bool { return len(p.all("list", "get", "put", "delete")) >= steps })
	f.stop(p, signal)
}
