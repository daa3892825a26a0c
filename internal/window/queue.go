package window

import (
	"context"
	"slices"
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
	// Hurry tells the queue how much time it has left. It stays open. A later
	// plan counts only where it is shorter.
	Hurry(Plan)
	Hurried() bool
	// Close follows Hurry. It returns, within the plan, when nothing is pending.
	Close() error
	// Rescue parks what a queue that no window holds has pending, if it has a
	// store, and leaves it open.
	Rescue(Plan)
	// ReportStray logs what such a queue still has pending.
	ReportStray(logr.Logger)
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

// PlanToLeave allows parking only, for 1 s at most.
func PlanToLeave(now time.Time, cause error) Plan {
	return Plan{DeliverBy: now, ParkAt: now, ParkBy: now.Add(time.Second), Cause: cause}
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

func (w *Window) plan() Plan {
	plan := PlanUntil(w.openedAt, w.ceiling(), ErrCeilingExceeded)
	if !w.abortAt.IsZero() {
		plan = plan.Within(PlanToLeave(w.abortAt, context.Cause(w.live)))
	}
	plan.Log, plan.SaveAtOnce = w.log, w.budget.MayBeShorter
	return plan
}

// currentPlan returns the plan of an open window.
func (w *Window) currentPlan() (plan Plan, open bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.plan(), !w.openedAt.IsZero()
}

// Hold makes the window close q after its hooks, servers and runnables. It
// reports false if that moment has passed.
func (w *Window) Hold(q Queue) bool {
	process.Lock()
	defer process.Unlock()
	return w.hold(q)
}

func (w *Window) hold(q Queue) bool {
	if w.sealed {
		return false
	}
	if !slices.Contains(w.queues, q) {
		w.queues = append(w.queues, q)
	}
	w.hurry(q)
	return true
}

func (w *Window) hurryQueues() {
	process.Lock()
	defer process.Unlock()
	for _, q := range w.queues {
		w.hurry(q)
	}
}

// hurry gives q the plan, unless a window that lives on needs the queue.
func (w *Window) hurry(q Queue) {
	plan, open := w.currentPlan()
	if heir := w.heir(q); open && (heir == nil || heir.IsStopping()) {
		q.Hurry(plan)
	}
}

// closeQueues closes the queues that no other window needs, and flushes and
// passes on the rest.
func (w *Window) closeQueues() []QueueResult {
	plan, _ := w.currentPlan()
	var own, passed []Queue
	process.Lock()
	w.sealed = true
	for _, q := range w.queues {
		if heir := w.heir(q); heir != nil && heir.hold(q) {
			passed = append(passed, q)
		} else {
			q.Hurry(plan)
			own = append(own, q)
		}
	}
	w.queues = own
	process.Unlock()

	results := make([]QueueResult, len(own))
	each(slices.Concat(own, passed), func(i int, q Queue) {
		if i >= len(own) {
			_ = q.Flush(w.live) // the heir reports whatever is lost
			return
		}
		err := q.Close()
		results[i] = QueueResult{q.Name(), q.Counts(), err}
	})
	return results
}
