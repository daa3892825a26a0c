package manager_test

import (
	"context"
	"flag"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
	"github.com/lastcall-k8s/lastcall/manager"
)

var (
	handOvers    = flag.Int("handovers", 12, "the number of hand-overs in TestNeverTwoLeaders")
	handOverSeed = flag.Uint64("handovers.seed", 1, "the seed of the faults in TestNeverTwoLeaders")
)

// fleet is three replicas that compete for one Lease in a real API server. It
// records when each begins and ceases to lead.
type fleet struct {
	t         *testing.T
	namespace string
	replicas  []*fleetReplica

	mu      sync.Mutex
	leaders []*fleetReplica // that are at work now
	terms   int
}

// fleetReplica is a manager that stands for a process.
type fleetReplica struct {
	log    logtest.Log
	signal context.CancelFunc
	exited moment
	// While cut is set, calls hang. While deaf is set, they take effect but fail.
	cut, deaf atomic.Bool
	// stopTime is how long its leader work goes on after it is cancelled.
	stopTime atomic.Int64
	dead     bool // guarded by the fleet's lock
}

func (f *fleet) begin(r *fleetReplica) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if r.dead {
		return
	}
	for _, other := range f.leaders {
		f.t.Errorf("term %d began during the one before it\nnew:\n%s\nold:\n%s", f.terms, &r.log, &other.log)
	}
	f.leaders, f.terms = append(f.leaders, r), f.terms+1
}

// end records that a replica's work has returned, or that its process has gone.
func (f *fleet) end(r *fleetReplica) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r.dead = true
	f.leaders = slices.DeleteFunc(f.leaders, func(leader *fleetReplica) bool { return leader == r })
}

// awaitLeader replaces the replicas that have exited, until there is a leader.
func (f *fleet) awaitLeader() (leader *fleetReplica) {
	expect.Eventually(f.t, "a leader", func() bool {
		f.replicas = slices.DeleteFunc(f.replicas, func(r *fleetReplica) bool { return happened(r.exited) })
		for len(f.replicas) < 3 {
			f.replicas = append(f.replicas, f.startReplica())
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(f.leaders) > 0 {
			leader = f.leaders[0]
		}
		return leader != nil
	})
	return leader
}

func (f *fleet) startReplica() *fleetReplica {
	r := &fleetReplica{exited: newMoment()}
	cfg := testenv.Config(f.t)
	cfg.Wrap(r.connection)
	opts := ctrl.Options{
		LeaderElection: true, LeaderElectionID: "orders", LeaderElectionNamespace: f.namespace, LeaderElectionReleaseOnCancel: true,
		LeaseDuration: new(3 * time.Second), RenewDeadline: new(time.Second), RetryPeriod: new(200 * time.Millisecond),
		Logger: r.log.Logger(),
	}
	opts.Metrics.BindAddress = "0"
	mgr, err := manager.New(cfg, opts, manager.Options{GracePeriod: 5 * time.Second})
	expect.NoError(f.t, err)

	process, exit := context.WithCancel(context.Background())
	expect.NoError(f.t, mgr.Add(worker{"leader", true, func(ctx context.Context) error {
		f.begin(r)
		defer f.end(r)
		<-ctx.Done()
		_ = sleep.For(process, time.Duration(r.stopTime.Load()))
		return nil
	}}))
	ctx, signal := context.WithCancel(f.t.Context())
	r.signal = signal
	go func() {
		defer close(r.exited)
		_ = mgr.Start(ctx) // Most faults are meant to make it fail.
		r.cut.Store(true)
		f.end(r)
		exit()
	}()
	return r
}

func (r *fleetReplica) connection(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		if r.cut.Load() {
			return hangingAPI(req)
		}
		resp, err := next.RoundTrip(req)
		if err == nil && r.deaf.Load() {
			resp.Body.Close()
			return nil, errBroken
		}
		return resp, err
	})
}

// leaderFaults are the ways in which a term ends.
var leaderFaults = []struct {
	name   string
	inject func(*fleet, *fleetReplica)
}{
	{"stop", func(_ *fleet, r *fleetReplica) { r.signal() }},
	{"stop of all", func(f *fleet, _ *fleetReplica) {
		for _, r := range f.replicas {
			r.signal()
		}
	}},
	{"stop with work that hangs past the lease", func(_ *fleet, r *fleetReplica) {
		r.stopTime.Store(int64(time.Hour))
		r.signal()
	}},
	{"kill", func(f *fleet, r *fleetReplica) {
		r.cut.Store(true)
		f.end(r)
	}},
	{"cut", func(_ *fleet, r *fleetReplica) { r.cut.Store(true) }},
	{"lost replies", func(_ *fleet, r *fleetReplica) { r.deaf.Store(true) }},
	{"cut in a stop with work that hangs", func(_ *fleet, r *fleetReplica) {
		r.stopTime.Store(int64(time.Hour))
		r.signal()
		r.cut.Store(true)
	}},
}

func TestNeverTwoLeaders(t *testing.T) {
	f := &fleet{t: t, namespace: testenv.Namespace(t)}
	t.Cleanup(func() {
		for _, r := range f.replicas {
			<-r.exited
		}
	})
	random := rand.New(rand.NewPCG(*handOverSeed, 0))
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	// Each round has every fault once, and plain stops, which are the usual case.
	var round []int
	counts := map[string]int{}
	for range *handOvers {
		if len(round) == 0 {
			round = random.Perm(len(leaderFaults) + 5)
		}
		fault := leaderFaults[max(round[0]-5, 0)]
		round, counts[fault.name] = round[1:], counts[fault.name]+1

		leader := f.awaitLeader()
		leader.stopTime.Store(int64(upTo(200 * time.Millisecond)))
		time.Sleep(upTo(200 * time.Millisecond)) // The fault comes at any point between two renewals.
		// Sometimes a standby loses its replies during the hand-over, or stops.
		standbys := slices.DeleteFunc(slices.Clone(f.replicas), func(r *fleetReplica) bool { return r == leader })
		standby := standbys[random.IntN(len(standbys))]
		switch random.IntN(6) {
		case 0:
			standby.deaf.Store(true)
			time.AfterFunc(upTo(500*time.Millisecond), func() { standby.deaf.Store(false) })
		case 1:
			time.AfterFunc(upTo(200*time.Millisecond), standby.signal)
		}
		fault.inject(f, leader)
		await(t, "the exit after: "+fault.name, leader.exited)
	}
	f.awaitLeader()
	f.mu.Lock()
	defer f.mu.Unlock()
	t.Logf("%d terms, ended by %v", f.terms, counts)
}
