package window

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// stage is a set of participants that [Window.Run] waits for together.
type stage int

const (
	servers stage = iota
	runnables
	goroutines // Those that a hook started count as hooks.
	hooks
	lastHooks // These are the ones that flush.AfterFlush has put off.
	support   // This is the caches, and the lease, which is released beside the rest.
	stageCount
)

// record is what a roster knows about a task. The roster's lock guards it.
type record struct {
	Task
	order    int
	label    string        // It marks the task's goroutines in a stack dump.
	inFlight func() string // A server sets it.
	outcome  Outcome       // It is empty while the task runs.
	duration time.Duration
	detail   string
	err      error
}

// roster knows which participants of a window are running, and how the others ended.
type roster struct {
	// emptied tells the one waiter, Run, that some stage has become empty.
	emptied chan struct{}

	mu         sync.Mutex
	running    [stageCount]int
	tasks      map[*record]struct{}
	added      int
	goroutines map[string]int // It counts the running ones by name.
}

func newRoster() roster {
	return roster{emptied: make(chan struct{}, 1), tasks: map[*record]struct{}{}, goroutines: map[string]int{}}
}

// add lists a task, which counts as running until leave is called for its stage.
func (r *roster) add(t Task, s stage) *record {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running[s]++
	return r.list(&record{Task: t, label: newLabel()})
}

func (r *roster) list(t *record) *record {
	r.added++
	t.order = r.added
	r.tasks[t] = struct{}{}
	return t
}

// update changes a record under the lock.
func (r *roster) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// settle records how a task ended, and reports whether it failed. A task that
// ends well before the window opens is no part of the shutdown, and is forgotten.
func (r *roster) settle(t *record, err error, now reading) (failed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t.err = cmp.Or(err, t.err)
	switch {
	case t.outcome != "": // It was cut off, and keeps that outcome.
	case t.err != nil:
		t.outcome, t.duration = Failed, now.elapsed()
	case now.isOpen():
		t.outcome, t.duration = Finished, now.elapsed()
	default:
		delete(r.tasks, t)
	}
	return t.outcome == Failed && err != nil
}

func (r *roster) enter(s stage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running[s]++
}

func (r *roster) leave(s stage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leaveLocked(s)
}

func (r *roster) leaveLocked(s stage) {
	if r.running[s]--; r.running[s] == 0 && len(r.emptied) == 0 {
		r.emptied <- struct{}{}
	}
}

// Goroutines are only counted, because there may be millions of them.
func (r *roster) addGoroutine(name string, s stage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running[s]++
	r.goroutines[name]++
}

func (r *roster) removeGoroutine(name string, s stage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.goroutines[name]--; r.goroutines[name] == 0 {
		delete(r.goroutines, name)
	}
	r.leaveLocked(s)
}

// await waits until the stages are all empty, or giveUp is closed. It reports
// whether they are empty.
func (r *roster) await(giveUp <-chan struct{}, stages ...stage) bool {
	for !r.empty(stages) {
		select {
		case <-r.emptied:
		case <-giveUp:
			return r.empty(stages)
		}
	}
	return true
}

func (r *roster) empty(stages []stage) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !slices.ContainsFunc(stages, func(s stage) bool { return r.running[s] > 0 })
}

// cutOff gives an outcome to everything that is still running.
func (r *roster) cutOff(outcome Outcome, elapsed time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for t := range r.tasks {
		if t.outcome != "" || t.Due != nil && !isClosed(t.Due) {
			continue
		}
		t.outcome, t.duration = outcome, elapsed
		if t.inFlight != nil {
			t.detail = t.inFlight()
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.goroutines)) {
		r.list(&record{
			Task: Task{Kind: Goroutine, Name: name}, outcome: outcome, duration: elapsed,
			detail: fmt.Sprintf("%d still running", r.goroutines[name]),
		})
	}
}

// records returns a copy of the records that belong in the result, in the order
// in which their tasks started.
func (r *roster) records() []record {
	r.mu.Lock()
	defer r.mu.Unlock()
	var listed []record
	for t := range r.tasks {
		if t.outcome != "" && (t.outcome != Finished || !t.Unlisted) {
			listed = append(listed, *t)
		}
	}
	slices.SortFunc(listed, func(a, b record) int { return a.order - b.order })
	return listed
}
