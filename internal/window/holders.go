package window

import (
	"maps"
	"slices"
	"sync"
)

// holders knows which window holds which queue. A window that holds a queue
// closes it. No single window can decide that: servers that run alone each have
// their own window, yet may share a queue, and a queue may be in no window.
type holders struct {
	mu      sync.Mutex
	windows []*Window      // These are the ones in Run.
	queues  []func() Queue // There is one for every queue. It returns nil once the queue has been collected.
}

var process holders

// holding is what one window holds. The lock of holders guards it.
type holding struct {
	queues  map[Queue]heldQueue
	taken   int
	states  map[any]bool // It has the state that the window's hooks belong to.
	closing turn         // The window has begun to close the queues of this turn, and takes no more of them.
}

type heldQueue struct {
	order    int
	released event
}

func newHolding() holding { return holding{queues: map[Queue]heldQueue{}, states: map[any]bool{}} }

func (h *holding) add(q Queue) {
	h.taken++
	h.queues[q] = heldQueue{h.taken, newEvent()}
}

func (h *holding) tooLateFor(q Queue) bool { return h.closing >= turnOf(q) }

func (h *holding) has(q Queue) bool {
	_, ok := h.queues[q]
	return ok
}

// Register makes a queue known to the process. get must not keep it alive.
func Register(get func() Queue) {
	h := &process
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.queues) == cap(h.queues) {
		h.queues = slices.DeleteFunc(h.queues, func(get func() Queue) bool { return get() == nil })
		h.queues = slices.Grow(h.queues, len(h.queues))
	}
	h.queues = append(h.queues, get)
}

// Release forgets a queue that its owner has closed, and ends the queue's Start.
// One that lost messages stays in the reports and the metrics.
func Release(q Queue) {
	h, lost := &process, lostMessages(q)
	h.mu.Lock()
	defer h.mu.Unlock()
	if !lost {
		h.queues = slices.DeleteFunc(h.queues, func(get func() Queue) bool { return get() == q })
	}
	for _, w := range h.windows {
		w.holding.release(q, lost)
	}
}

func (h *holding) release(q Queue, lost bool) {
	if held, ok := h.queues[q]; ok {
		held.released.fire()
	}
	if !lost {
		delete(h.queues, q)
	}
}

func lostMessages(q Queue) bool {
	counts := q.Counts()
	return counts.Abandoned+counts.Rejected > 0
}

// Queues returns the queues of the process.
func Queues() []Queue {
	process.mu.Lock()
	defer process.mu.Unlock()
	return process.all()
}

// ProcessStopping reports whether there are windows and all have opened.
func ProcessStopping() bool {
	process.mu.Lock()
	defer process.mu.Unlock()
	return len(process.windows) > 0 && process.allStopping()
}

// newest returns the running window that started last, or nil.
func (h *holders) newest() *Window {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.windows) == 0 {
		return nil
	}
	return h.windows[len(h.windows)-1]
}

// enter adds a window, without the queues that were closed before it ran.
func (h *holders) enter(w *Window) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.windows = append(h.windows, w)
	for q := range w.holding.queues {
		h.releaseIfClosed(w, q)
	}
}

// leave removes a window. It reports whether that was the last one.
func (h *holders) leave(w *Window) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.windows = slices.DeleteFunc(h.windows, func(other *Window) bool { return other == w })
	return len(h.windows) == 0
}

// forgottenWhileStopping returns, if no window lives on, the queues that nobody is
// going to close, and that have messages or have lost some in a rescue.
func (h *holders) forgottenWhileStopping() []Queue {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.allStopping() {
		return nil
	}
	return slices.DeleteFunc(h.all(), func(q Queue) bool {
		counts := q.Counts()
		return h.heldByAnother(nil, q) || q.Hurried() || counts.Pending+counts.Abandoned == 0
	})
}

func (h *holders) addStates(w *Window, states []any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, state := range states {
		w.holding.states[state] = true
	}
}

// join is hold for a queue that must be there before the window opens.
func (h *holders) join(w *Window, q Queue) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case w.holding.has(q):
	case w.opened.happened():
		return ErrOpened
	default:
		w.holding.add(q)
		h.releaseIfClosed(w, q) // A queue's Start may come after its owner has closed it.
	}
	return nil
}

func (h *holders) hold(w *Window, q Queue) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.give(w, q)
}

// releaseOf returns a channel that is closed when [Release] has taken q from w.
func (h *holders) releaseOf(w *Window, q Queue) <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if held, ok := w.holding.queues[q]; ok {
		return held.released.ch
	}
	return closed
}

// hurry tells the queues of an open window how much time they have.
func (h *holders) hurry(w *Window) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for q := range w.holding.queues {
		h.hurryOne(w, q)
	}
	if !w.opened.happened() || !h.allStopping() {
		return
	}
	// A hook may hand its queue over late or never, and SIGKILL will not wait for that.
	plan := w.plan()
	for _, q := range h.all() {
		if saver, ok := q.(interface{ SaveSoon(Plan) }); ok {
			saver.SaveSoon(plan)
		}
	}
}

// divide begins a turn. Of that turn's queues it returns those that w must close,
// and those that it has passed to another window, which may still send to them.
func (h *holders) divide(w *Window, t turn) (own, passedOn []Queue) {
	h.mu.Lock()
	defer h.mu.Unlock()
	w.holding.closing = t
	held := w.holding.queues
	for _, q := range slices.SortedFunc(maps.Keys(held), func(a, b Queue) int { return held[a].order - held[b].order }) {
		if turnOf(q) != t {
			continue
		}
		if next := h.nextHolder(w, q); next != nil && h.give(next, q) {
			passedOn = append(passedOn, q)
			delete(held, q)
		} else {
			q.Hurry(w.plan())
			own = append(own, q)
		}
	}
	return own, passedOn
}

// stoppingWith returns the other windows that are related to w and are stopping.
func (h *holders) stoppingWith(w *Window) []*Window {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.windows), func(other *Window) bool {
		return other == w || !other.IsStopping() || !related(w, other)
	})
}

// The caller of everything below holds the lock.

func (h *holders) all() []Queue {
	var found []Queue
	for _, get := range h.queues {
		if q := get(); q != nil {
			found = append(found, q)
		}
	}
	return found
}

func (h *holders) allStopping() bool {
	return !slices.ContainsFunc(h.windows, func(w *Window) bool { return !w.IsStopping() })
}

func (h *holders) heldByAnother(w *Window, q Queue) bool {
	return slices.ContainsFunc(h.windows, func(other *Window) bool { return other != w && other.holding.has(q) })
}

// releaseIfClosed does for one window what [Release] did before the window knew of q.
func (h *holders) releaseIfClosed(w *Window, q Queue) {
	if q.Hurried() && q.Counts().Pending == 0 && !h.heldByAnother(w, q) {
		w.holding.release(q, lostMessages(q))
	}
}

func (h *holders) give(w *Window, q Queue) bool {
	if w.holding.tooLateFor(q) {
		return false
	}
	if !w.holding.has(q) {
		w.holding.add(q)
	}
	h.hurryOne(w, q)
	return true
}

// hurryOne gives q the plan of an open window, unless one that lives on needs the queue.
func (h *holders) hurryOne(w *Window, q Queue) {
	if !w.opened.happened() {
		return
	}
	if next := h.nextHolder(w, q); next == nil || next.IsStopping() {
		q.Hurry(w.plan())
	}
}

// nextHolder returns another window whose participants may still send to q, or
// nil. It prefers one that has not opened.
func (h *holders) nextHolder(w *Window, q Queue) *Window {
	var stopping *Window
	for _, other := range h.windows {
		switch {
		case other == w || other.holding.tooLateFor(q) || !other.holding.has(q) && !related(w, other):
		case other.IsStopping():
			stopping = other
		case !q.Hurried(): // A hurried queue ends with its plan, so a window that lives on cannot keep it.
			return other
		}
	}
	return stopping
}

// related reports whether two windows share state, or a signal that has come.
func related(w, other *Window) bool {
	if w.Signalled() && (*w.signal.Load()).Done() == (*other.signal.Load()).Done() {
		return true
	}
	for state := range w.holding.states {
		if other.holding.states[state] {
			return true
		}
	}
	return false
}
