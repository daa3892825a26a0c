package window

import (
	"slices"
	"sync"
	"time"
)

// process is what windows know of each other. Servers that run alone each have
// their own window, yet may share a queue, and a queue may be in none.
var process struct {
	sync.Mutex
	windows []*Window      // those in Run
	queues  []func() Queue // every queue; nil once it has been collected
}

// shared is the part of a window that other windows read.
type shared struct {
	states []any // comparable identities of the state that its hooks belong to
	queues []Queue
	sealed bool // it takes no more queues
}

// Register makes a queue known to the process. get must not keep it alive.
func Register(get func() Queue) {
	process.Lock()
	defer process.Unlock()
	if len(process.queues) == cap(process.queues) {
		process.queues = slices.DeleteFunc(process.queues, func(get func() Queue) bool { return get() == nil })
		process.queues = slices.Grow(process.queues, len(process.queues))
	}
	process.queues = append(process.queues, get)
}

// Queues returns the queues of the process.
func Queues() []Queue {
	process.Lock()
	defer process.Unlock()
	return queuesWhere(func(Queue) bool { return true })
}

func queuesWhere(keep func(Queue) bool) []Queue {
	var found []Queue
	for _, get := range process.queues {
		if q := get(); q != nil && keep(q) {
			found = append(found, q)
		}
	}
	return found
}

// ProcessStopping reports whether there are windows and all have opened.
func ProcessStopping() bool {
	process.Lock()
	defer process.Unlock()
	return len(process.windows) > 0 && allStopping()
}

func allStopping() bool {
	return !slices.ContainsFunc(process.windows, func(w *Window) bool { return !w.IsStopping() })
}

func (w *Window) enter() {
	process.Lock()
	defer process.Unlock()
	process.windows = append(process.windows, w)
}

// leave takes the window out of the process. The last one to leave deals with
// the queues that none of them held.
func (w *Window) leave() {
	process.Lock()
	process.windows = slices.DeleteFunc(process.windows, func(other *Window) bool { return other == w })
	var found []Queue
	if len(process.windows) == 0 {
		found = strays()
	}
	process.Unlock()

	plan, _ := w.currentPlan()
	plan = plan.Within(PlanToLeave(time.Now(), plan.Cause))
	each(found, func(_ int, q Queue) {
		q.Rescue(plan)
		q.ReportStray(w.log)
	})
}

// rescueStraysEarly parks stray queues while there is still time, when it looks
// as if the window will last until its ceiling.
func (w *Window) rescueStraysEarly() {
	process.Lock()
	var found []Queue
	if allStopping() {
		found = strays()
	}
	process.Unlock()

	plan, _ := w.currentPlan()
	each(found, func(_ int, q Queue) { q.Rescue(plan) })
}

func strays() []Queue {
	return queuesWhere(func(q Queue) bool {
		held := slices.ContainsFunc(process.windows, func(w *Window) bool { return slices.Contains(w.queues, q) })
		return !held && !q.Hurried() && q.Counts().Pending > 0
	})
}

// related reports whether the windows share state, or a signal that has come.
func (w *Window) related(other *Window) bool {
	if w.Signalled() && (*w.signal.Load()).Done() == (*other.signal.Load()).Done() {
		return true
	}
	return slices.ContainsFunc(w.states, func(state any) bool { return slices.Contains(other.states, state) })
}

// heir returns a window whose participants may still send to q, preferring one
// that has not opened, or nil.
func (w *Window) heir(q Queue) *Window {
	var heir *Window
	for _, other := range process.windows {
		switch {
		case other == w || other.sealed || !slices.Contains(other.queues, q) && !w.related(other):
		case other.IsStopping():
			heir = other
		case !q.Hurried(): // a hurried queue will not outlive its plan
			return other
		}
	}
	return heir
}

func (w *Window) stoppingRelatives() []*Window {
	process.Lock()
	defer process.Unlock()
	return slices.DeleteFunc(slices.Clone(process.windows), func(other *Window) bool {
		return other == w || !other.IsStopping() || !w.related(other)
	})
}
