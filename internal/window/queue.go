package window

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
)

// Counts is flush.Stats.
type Counts struct {
	Accepted, Delivered, Rejected, Parked, Abandoned, Pending, Refused int64
}

// Queue is a flush.Queue as the window drives it.
type Queue interface {
	Name() string
	Counts() Counts
	Flush(context.Context) error
	// UseLogger gives the queue a window's logger, unless the user chose one.
	UseLogger(logr.Logger)
	// Hurry tells the queue how much time it has left. It stays open. A later
	// plan counts only where it is shorter.
	Hurry(Plan)
	Hurried() bool
	// Close follows Hurry. It returns, within the plan, when nothing is pending.
	Close() error
	// Rescue parks what a queue that no window holds has pending, if it has a
	// store, and leaves it open.
	Rescue(Plan)
	// ReportStray logs what such a queue still has pending, and returns the counts
	// for the report, in which that is abandoned. Zero counts are left out. The
	// context limits the wait for the logger.
	ReportStray(context.Context, logr.Logger) Counts
}

// Plan is the time that a queue has left.
type Plan struct {
	DeliverBy time.Time // when a queue without a store gives up
	ParkAt    time.Time // when one with a store starts to park
	ParkBy    time.Time // and when it gives up
	Cause     error     // of giving up
	// SaveAtOnce says that SIGKILL may come long before these times.
	SaveAtOnce bool
	Log        logr.Logger
}

// PlanUntil shares out the time from start to end.
func PlanUntil(start, end time.Time, cause error) Plan {
	parking := reserve(max(end.Sub(start), 0))
	return Plan{DeliverBy: end, ParkAt: end.Add(-parking), ParkBy: end.Add(-parking / 20), Cause: cause}
}

// AbortTime is the most that parking may add to an abort.
const AbortTime = time.Second

// PlanToLeave allows parking only, for [AbortTime] at most.
func PlanToLeave(now time.Time, cause error) Plan {
	return Plan{DeliverBy: now, ParkAt: now, ParkBy: now.Add(AbortTime), Cause: cause}
}

// Within returns p, cut to fit other.
func (p Plan) Within(other Plan) Plan {
	if other.DeliverBy.Before(p.DeliverBy) {
		p.DeliverBy, p.Cause = other.DeliverBy, other.Cause
	}
	p.SaveAtOnce = p.SaveAtOnce || other.SaveAtOnce
	if other.ParkAt.Before(p.ParkAt) {
		p.ParkAt = other.ParkAt
	}
	if other.ParkBy.Before(p.ParkBy) {
		p.ParkBy = other.ParkBy
	}
	return p
}

// plan is the time that the queues of an open window have.
func (r reading) plan() Plan {
	plan := PlanUntil(r.openedAt, r.ceiling(), ErrCeilingExceeded)
	plan.SaveAtOnce = r.budget.MayBeShorter
	return plan
}

// plan is the clock's plan, cut short by an abort.
func (w *Window) plan() Plan {
	cause, now := context.Cause(w.live), w.clock.read()
	plan := now.plan()
	if cause != nil && !now.abortedAt.IsZero() {
		plan = plan.Within(PlanToLeave(now.abortedAt, cause))
	}
	plan.Log = w.log
	return plan
}

// Hold makes the window close q after its hooks, servers and runnables. It
// reports false if that moment has passed.
func (w *Window) Hold(q Queue) bool { return process.hold(w, q) }

// turn says when a window closes a queue.
type turn int

const (
	beforeLastHooks turn = iota + 1
	afterLastHooks
)

// turnOf puts off a queue that uses nothing of the program's, as the manager's for
// Events. AfterFlush hooks may then send to it, and its outage cannot delay them.
func turnOf(q Queue) turn {
	if q, ok := q.(interface{ ClosesLast() bool }); ok && q.ClosesLast() {
		return afterLastHooks
	}
	return beforeLastHooks
}

// closedQueue is a queue that has closed, with the error for what it lost.
type closedQueue struct {
	Queue
	err error
}

// closeQueues takes the queues whose turn it is. It closes those that no other
// window needs, and flushes the rest.
func (w *Window) closeQueues(t turn) []closedQueue {
	own, passedOn := process.divide(w, t)
	results := make([]closedQueue, len(own))
	var wg sync.WaitGroup
	for i, q := range own {
		wg.Go(func() { results[i] = closedQueue{q, q.Close()} })
	}
	for _, q := range passedOn {
		wg.Go(func() { _ = q.Flush(w.live) }) // The window that closes it reports any loss.
	}
	wg.Wait()
	return results
}

// accountsOf is called last, because a closed queue still counts what it refuses.
func accountsOf(queues []closedQueue) []QueueResult {
	results := make([]QueueResult, len(queues))
	for i, q := range queues {
		results[i] = QueueResult{q.Name(), q.Counts(), q.err}
	}
	return results
}
