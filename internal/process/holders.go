package process

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/budget"
)

// A shutdown that holds a queue closes it. No single shutdown can decide that:
// servers that run alone each have their own, yet may share a queue. So the rule
// is here: of the shutdowns that may send to a queue, the last one closes it.

// Shutdown is a window, as the other windows of the process see it.
type Shutdown interface {
	IsStopping() bool
	// SignalID is the same for shutdowns that the same context stops.
	SignalID() <-chan struct{}
	Signalled() bool
	// Plan returns the time that q has. It reports false before the shutdown has begun.
	Plan(q *Queue) (budget.Plan, bool)
	PlainLog() logr.Logger
}

// holders lists the running shutdowns. Its lock also guards every [Holder].
var holders struct {
	sync.Mutex
	running []*Holder
}

// Holder is the queues of one shutdown.
type Holder struct {
	shutdown Shutdown
	queues   map[*Queue]int // The number says in which order they were taken.
	taken    int
	states   map[any]bool // It has the state that the shutdown's hooks belong to.
	closing  Round        // The shutdown has begun to close the queues of this round, and takes no more of them.

	foreignContextSeen atomic.Bool
}

// Round says when a shutdown closes a queue.
type Round int

// The rounds, in order.
const (
	BeforeLastHooks Round = iota + 1
	AfterLastHooks
)

func roundOf(q *Queue) Round {
	if q.BestEffort() {
		return AfterLastHooks
	}
	return BeforeLastHooks
}

// NewHolder returns a holder that has no queues, and is not running.
func NewHolder(s Shutdown) *Holder {
	return &Holder{shutdown: s, queues: map[*Queue]int{}, states: map[any]bool{}}
}

// Enter lists the shutdown as running.
func (h *Holder) Enter() {
	holders.Lock()
	defer holders.Unlock()
	if len(holders.running) == 0 {
		// What a queue lost before any shutdown ran belongs in no report of this one.
		for _, q := range Queues() {
			if q.Counts().Pending == 0 {
				q.Account()
			}
		}
	}
	holders.running = append(holders.running, h)
}

// Leave undoes Enter. It reports whether that was the last shutdown.
func (h *Holder) Leave() bool {
	holders.Lock()
	defer holders.Unlock()
	holders.running = slices.DeleteFunc(holders.running, func(other *Holder) bool { return other == h })
	return len(holders.running) == 0
}

// Stopping reports whether there are shutdowns, and all have begun.
func Stopping() bool {
	holders.Lock()
	defer holders.Unlock()
	return len(holders.running) > 0 && allStopping()
}

func newestHolder() *Holder {
	holders.Lock()
	defer holders.Unlock()
	if len(holders.running) == 0 {
		return nil
	}
	return holders.running[len(holders.running)-1]
}

// AddStates notes state that the shutdown cleans up. Those that share state are related.
func (h *Holder) AddStates(states []any) {
	holders.Lock()
	defer holders.Unlock()
	for _, state := range states {
		h.states[state] = true
	}
}

// Hold makes the shutdown close q. It reports false if that moment has passed.
func (h *Holder) Hold(q *Queue) bool {
	holders.Lock()
	defer holders.Unlock()
	return h.hold(q)
}

// Release forgets a queue that its owner has closed, and ends the queue's Start.
// One that lost messages stays in the reports and the metrics.
func Release(q *Queue) {
	holders.Lock()
	defer holders.Unlock()
	if !q.isReleased() {
		close(q.released)
	}
	if !q.isGone() {
		return
	}
	queues.remove(q)
	for _, h := range append(slices.Clone(holders.running), q.holder.Load()) {
		if h != nil {
			delete(h.queues, q)
		}
	}
}

// SharePlan tells the queues of a shutdown that has begun how much time they have.
func (h *Holder) SharePlan() {
	holders.Lock()
	defer holders.Unlock()
	for q := range h.queues {
		h.sharePlanWith(q)
	}
}

// Divide begins a round, and any before it that was left out. Of their queues it returns
// those that the shutdown must close, and those that it has passed to another, which
// may still send to them.
func (h *Holder) Divide(round Round) (own, passedOn []*Queue) {
	holders.Lock()
	defer holders.Unlock()
	done := h.closing
	h.closing = max(done, round)
	for _, q := range slices.SortedFunc(maps.Keys(h.queues), func(a, b *Queue) int { return h.queues[a] - h.queues[b] }) {
		if roundOf(q) <= done || roundOf(q) > round {
			continue
		}
		if next := h.nextHolder(q); next != nil && next.hold(q) {
			passedOn = append(passedOn, q)
			delete(h.queues, q)
		} else {
			plan, _ := h.shutdown.Plan(q)
			q.BeginShutdown(plan)
			own = append(own, q)
		}
	}
	return own, passedOn
}

// Forgotten returns the queues that nobody is going to close. While another
// shutdown runs it returns none, because that one may yet be given them.
func (h *Holder) Forgotten() []*Queue {
	holders.Lock()
	defer holders.Unlock()
	if slices.ContainsFunc(holders.running, func(other *Holder) bool { return other != h }) {
		return nil
	}
	return slices.DeleteFunc(Queues(), func(q *Queue) bool { return h.has(q) || q.ShutdownBegun() })
}

// StoppingTogether returns the other shutdowns that are related to this one, and have begun.
func (h *Holder) StoppingTogether() []Shutdown {
	holders.Lock()
	defer holders.Unlock()
	var found []Shutdown
	for _, other := range holders.running {
		if other != h && other.shutdown.IsStopping() && h.related(other) {
			found = append(found, other.shutdown)
		}
	}
	return found
}

// The caller of everything below holds the lock.

func allStopping() bool {
	return !slices.ContainsFunc(holders.running, func(h *Holder) bool { return !h.shutdown.IsStopping() })
}

func (h *Holder) has(q *Queue) bool {
	_, ok := h.queues[q]
	return ok
}

func (h *Holder) tooLateFor(q *Queue) bool { return h.closing >= roundOf(q) }

func (h *Holder) hold(q *Queue) bool {
	if h.tooLateFor(q) {
		return false
	}
	if !h.has(q) && !q.isGone() { // Its owner may have closed it just now.
		h.taken++
		h.queues[q] = h.taken
		q.holder.Store(h)
	}
	h.sharePlanWith(q)
	return true
}

// sharePlanWith begins q's shutdown, unless a shutdown that has not begun needs the queue.
func (h *Holder) sharePlanWith(q *Queue) {
	plan, begun := h.shutdown.Plan(q)
	if !begun {
		return
	}
	if next := h.nextHolder(q); next == nil || next.shutdown.IsStopping() {
		q.BeginShutdown(plan)
	}
}

// nextHolder returns another shutdown whose participants may still send to q, or
// nil. It prefers one that has not begun.
func (h *Holder) nextHolder(q *Queue) *Holder {
	var stopping *Holder
	for _, other := range holders.running {
		switch {
		case other == h || other.tooLateFor(q) || !other.has(q) && !h.related(other):
		case other.shutdown.IsStopping():
			stopping = other
		case !q.ShutdownBegun(): // Such a queue ends with its plan, so a server that lives on cannot keep it.
			return other
		}
	}
	return stopping
}

// related reports whether two shutdowns share state, or a signal that has come.
func (h *Holder) related(other *Holder) bool {
	if h.shutdown.Signalled() && h.shutdown.SignalID() == other.shutdown.SignalID() {
		return true
	}
	for state := range h.states {
		if other.states[state] {
			return true
		}
	}
	return false
}
