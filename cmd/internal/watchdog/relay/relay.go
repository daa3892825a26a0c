// Package relay decides which replica reports an incident, so that none is lost
// between two leaders and few are reported twice.
//
// Every replica finds every incident. Whoever reports one ends by leaving a
// receipt that all replicas can see. So:
//
//   - The leader reports each incident at once, unless it has a receipt.
//   - A standby holds each incident, and treats it in the same way if it becomes
//     the leader.
//   - A standby reports an incident that still has no receipt after 30 s. That
//     covers a new leader that started too late to see it. It waits 10 minutes for
//     a leader that is known to be waiting for a destination.
//
// An incident is reported twice only if a replica stops or waits that long between
// the report and the receipt, or if the receipt cannot be written or read.
package relay

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
)

const (
	// overdue is longer than a leader needs for a receipt, and than a crashed
	// leader's lease lasts.
	overdue = 30 * time.Second
	// A standby that cannot read a receipt, or finds it undelivered, holds an incident for at most maxAge.
	maxAge  = 10 * time.Minute
	maxHeld = 10_000

	standbyInterval = 5 * time.Second
	lookupTimeout   = 5 * time.Second
	parallelLookups = 8
	// stepDown is how long a leader that stops keeps the lease for its last receipts.
	stepDown = 2 * time.Second
)

// Receipt is what a replica can find out about the report of an incident.
type Receipt int

// The answers.
const (
	// Unknown means that the lookup failed, and may work later.
	Unknown Receipt = iota
	Present
	Absent
	// Undelivered means that a process has reported the incident, but holds the
	// report only in memory, or has lost it.
	Undelivered
	// Impossible means that this incident can have no receipt, as in a namespace
	// that is being deleted.
	Impossible
)

// Destinations is where incidents go.
type Destinations interface {
	// Report sends an incident, and later writes its receipt. It does not block.
	Report(incident.Incident)
	Receipt(context.Context, incident.Incident) Receipt
	// FlushReceipts returns when every report so far has its receipt, or ctx ends.
	FlushReceipts(context.Context)
}

// Relay passes incidents on to the destinations.
type Relay struct {
	to    Destinations
	alone bool // There is no leader election.
	log   logr.Logger
	added chan struct{}

	mu   sync.Mutex
	role role
	held []heldIncident
}

type role int

const (
	standby role = iota
	leader
	retired // The replica has led, and is shutting down.
)

type heldIncident struct {
	incident.Incident
	since time.Time
}

// New returns a relay. leaderElection says that there may be other replicas.
func New(to Destinations, leaderElection bool, log logr.Logger) *Relay {
	return &Relay{to: to, alone: !leaderElection, log: log, added: make(chan struct{}, 1)}
}

// Add takes an incident, and does not block. beforeStart says that it happened
// before this process began to watch, so that an earlier one may have reported it.
func (r *Relay) Add(found incident.Incident, beforeStart bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch full := len(r.held) >= maxHeld; {
	case r.alone && !beforeStart, full && r.role == leader:
		r.to.Report(found)
	case r.role == retired: // The next leader has seen it too.
	case full:
		r.log.Info("Too many incidents to hold; leaving this one to the leader", "namespace", found.Namespace, "pod", found.Pod)
	default:
		r.hold(heldIncident{found, time.Now()})
	}
}

// hold needs the lock.
func (r *Relay) hold(h heldIncident) {
	r.held = append(r.held, h)
	select {
	case r.added <- struct{}{}:
	default:
	}
}

// lead reports until ctx ends. It returns once its reports have their receipts,
// so that the next leader does not repeat them.
func (r *Relay) lead(ctx context.Context) {
	last, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stepDown, cancel) })()

	r.log.Info("Watching for containers that do not stop cleanly")
	for ctx.Err() == nil {
		r.reportUnlessPresent(last, r.takeAll(leader))
		select {
		case <-r.added:
		case <-ctx.Done():
		}
	}
	r.reportUnlessPresent(last, r.takeAll(retired))
	r.to.FlushReceipts(last)
}

// takeAll sets the role, and removes everything that is held.
func (r *Relay) takeAll(now role) []heldIncident {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := r.held
	r.role, r.held = now, nil
	return all
}

// reportUnlessPresent prefers a repeat to a loss.
func (r *Relay) reportUnlessPresent(ctx context.Context, batch []heldIncident) {
	for i, receipt := range r.receipts(ctx, batch) {
		if receipt != Present {
			r.to.Report(batch[i].Incident)
		}
	}
}

// standBy reports what no leader has reported in time, until ctx ends. Where it
// cannot tell, it trusts the leader, or else it would repeat every such report.
func (r *Relay) standBy(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		batch := r.takeOverdue()
		for i, receipt := range r.receipts(ctx, batch) {
			switch isOld := time.Since(batch[i].since) >= maxAge; {
			case receipt == Absent, receipt == Undelivered && isOld:
				r.to.Report(batch[i].Incident)
			case (receipt == Unknown || receipt == Undelivered) && !isOld:
				r.mu.Lock()
				r.hold(batch[i])
				r.mu.Unlock()
			}
		}
	}, standbyInterval)
}

func (r *Relay) takeOverdue() (due []heldIncident) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held = slices.DeleteFunc(r.held, func(h heldIncident) bool {
		isDue := r.role == standby && time.Since(h.since) >= overdue
		if isDue {
			due = append(due, h)
		}
		return isDue
	})
	return due
}

// receipts looks up each incident's receipt. After one lookup has timed out the
// rest stay Unknown, so that a silent API server cannot hold up the reports.
func (r *Relay) receipts(ctx context.Context, batch []heldIncident) []Receipt {
	receipts := make([]Receipt, len(batch))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLookups)
	for i, h := range batch {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
			defer cancel()
			receipts[i] = r.to.Receipt(ctx, h.Incident)
			return ctx.Err()
		})
	}
	if err := group.Wait(); errors.Is(err, context.DeadlineExceeded) {
		r.log.Info("The API server did not say in time which incidents have been reported", "incidents", len(batch))
	}
	return receipts
}
