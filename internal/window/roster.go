package window

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/process"
)

// stage is a set of participants that [Window.Run] waits for together. A goroutine
// from flush.Go is in the stage of the participant that started it.
type stage int

const (
	runnables stage = iota
	servers
	backends
	hooks
	alerts    // These are the functions given to flush.OnFailure.
	lastHooks // These are the hooks that flush.AfterFlush has put off.
	caches
	lease
	stageCount
)

// turn says when the stage is cut.
func (s stage) turn() budget.Turn {
	switch s {
	case runnables, servers:
		return budget.Drain
	case backends:
		return budget.Backends
	case hooks, alerts:
		return budget.Hooks
	default:
		return budget.Last
	}
}

// stagesOf returns the stages of a range of turns.
func stagesOf(first, last budget.Turn) []stage {
	var stages []stage
	for s := range stageCount {
		if first <= s.turn() && s.turn() <= last {
			stages = append(stages, s)
		}
	}
	return stages
}

// record is what a roster knows about a task. Task, stage and label never change,
// and the roster's lock guards the rest.
type record struct {
	Task
	stage stage
	label string // It marks the task's goroutines.

	order    int
	outcome  Outcome       // It is empty while the task runs.
	duration time.Duration // It counts from the opening.
	limit    time.Duration // It is the time that a task which was cut had.
	detail   string
	err      error
	// excused keeps err out of what Run returns.
	excused bool
	// interruptible says that a return after the cut is no overrun.
	interruptible bool
	// waitsBehind says for which turns the task keeps a part of the reserve.
	waitsBehind [budget.Turns]bool
	// holdsQueue says that a hook has handed a queue to the window.
	holdsQueue bool
	// putOff says that a hook goes on as another task.
	putOff bool
}

// goroutineKey tells apart the goroutines of flush.Go.
type goroutineKey struct {
	name  string
	stage stage
}

// goroutineCount is all that is kept for those of one key, because there may be
// millions of them. The roster's lock guards running.
type goroutineCount struct {
	goroutineKey
	running int
}

// roster knows which participants of a window are running, and how the others ended.
type roster struct {
	mu      sync.Mutex
	changed *sync.Cond // A stage has become empty, or has been given up.
	running [stageCount]int
	givenUp [stageCount]bool
	// hadWork says that the program's code has run in a stage, and may have left goroutines.
	hadWork [stageCount]bool
	// leftAt is the census's mark from when the stage may last have gained a goroutine.
	leftAt [stageCount]int64
	census *process.Census

	tasks      map[*record]struct{}
	added      int
	goroutines map[goroutineKey]*goroutineCount
	failed     map[string]*failedGoroutines // They are those of one name.
}

type failedGoroutines struct {
	*record
	count int
}

func newRoster(census *process.Census) *roster {
	r := &roster{census: census, tasks: map[*record]struct{}{}, goroutines: map[goroutineKey]*goroutineCount{}, failed: map[string]*failedGoroutines{}}
	r.changed = sync.NewCond(&r.mu)
	return r
}

// add lists a task, which counts as running until leave is called for its stage.
func (r *roster) add(t *record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running[t.stage]++
	r.hadWork[t.stage] = r.hadWork[t.stage] || !t.Passive
	r.list(t)
}

func (r *roster) list(t *record) *record {
	r.added++
	t.order = r.added
	r.tasks[t] = struct{}{}
	return t
}

// update reads or changes records under the lock.
func (r *roster) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// settle records how a task ended, and reports whether it failed. A task that
// ends well before the window opens is no part of the shutdown, and is forgotten.
func (r *roster) settle(t *record, outcome Outcome, err error, now *reading) (failed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t.err != nil && err == nil { // A server has failed earlier, and has then drained.
		outcome = Failed
	}
	t.err = cmp.Or(err, t.err)
	switch {
	case t.outcome == Overran && t.interruptible && outcome != Failed:
		t.outcome = Interrupted
	case t.outcome == Overran && t.stage == runnables && outcome == Finished && now.elapsed() < now.limits.Cut[budget.Last]:
		t.excused = true // It was only late for the reserve. A stock manager would have waited for it.
	case t.outcome != "": // It was cut off, or has said itself how it ends.
	case outcome == Failed || now.isOpen():
		t.outcome, t.duration, t.excused = outcome, now.elapsed(), outcome == Interrupted
	default:
		delete(r.tasks, t)
	}
	return t.outcome == Failed && err != nil
}

func (r *roster) leave(s stage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leaveLocked(s)
}

func (r *roster) leaveLocked(s stage) {
	r.leftAt[s] = r.census.Mark()
	if r.running[s]--; r.running[s] == 0 {
		r.changed.Broadcast()
	}
}

func (r *roster) addGoroutine(key goroutineKey) *goroutineCount {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.goroutines[key]
	if c == nil {
		c = &goroutineCount{goroutineKey: key}
		r.goroutines[key] = c
	}
	c.running++
	r.running[key.stage]++
	return c
}

func (r *roster) removeGoroutine(c *goroutineCount) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.running--; c.running == 0 {
		delete(r.goroutines, c.goroutineKey)
	}
	r.leaveLocked(c.stage)
}

// addFailedGoroutine lists the goroutines of one name that fail as one participant,
// with the first error.
func (r *roster) addFailedGoroutine(name string, err error, now *reading) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.failed[name]
	if f == nil {
		f = &failedGoroutines{record: r.list(&record{Task: Task{Kind: Goroutine, Name: name}, outcome: Failed, err: err, excused: true})}
		r.failed[name] = f
	}
	f.count++
	f.duration, f.detail = now.elapsed(), fmt.Sprintf("%d failed", f.count)
}

// await waits until each of the stages is empty, or has been given up.
func (r *roster) await(stages ...stage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for !r.emptyLocked(stages) {
		r.changed.Wait()
	}
}

// awaitUpTo is await for a stage and all before it, which may have gained a goroutine.
func (r *roster) awaitUpTo(last stage) { r.await(stagesOf(budget.Drain, budget.Last)[:last+1]...) }

func (r *roster) empty(stages []stage) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.emptyLocked(stages)
}

func (r *roster) emptyLocked(stages []stage) bool {
	return !slices.ContainsFunc(stages, func(s stage) bool { return r.running[s] > 0 && !r.givenUp[s] })
}

func (r *roster) giveUp(stages []stage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range stages {
		r.givenUp[s] = true
	}
	r.changed.Broadcast()
}

// pastWork reports whether the program's code has run in a stage, and when it last returned.
func (r *roster) pastWork(s stage) (mark int64, had bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leftAt[s], r.hadWork[s]
}

// stillRuns reports whether a stage has participants, even if it has been given up.
func (r *roster) stillRuns(s stage) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.running[s] > 0
}

// hasInterruptible reports whether such a task has yet to return.
func (r *roster) hasInterruptible() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for t := range r.tasks {
		if t.interruptible && t.outcome == "" {
			return true
		}
	}
	return false
}

// cutOff gives an outcome to everything that is still running in the stages. The lease
// only waits for others, and so do the caches until they are told to stop.
func (r *roster) cutOff(stages []stage, outcome Outcome, now *reading, cachesAreDue bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	mark := func(t *record) {
		t.outcome, t.duration, t.limit = outcome, now.elapsed(), now.limits.Cut[t.stage.turn()]
	}
	for t := range r.tasks {
		if t.outcome != "" || !slices.Contains(stages, t.stage) || t.Kind == Lease || t.Kind == Cache && !cachesAreDue {
			continue
		}
		if mark(t); t.part != nil && t.part.Server != nil {
			t.detail = t.part.Server.InFlight()
		}
	}
	byName := func(a, b goroutineKey) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.stage, b.stage)) }
	for _, key := range slices.SortedFunc(maps.Keys(r.goroutines), byName) {
		if slices.Contains(stages, key.stage) {
			detail := fmt.Sprintf("%d still running", r.goroutines[key].running)
			mark(r.list(&record{Task: Task{Kind: Goroutine, Name: key.name}, stage: key.stage, detail: detail}))
		}
	}
}

// records returns a copy of the records that belong in the result, in the order
// in which their tasks started.
func (r *roster) records() []record {
	r.mu.Lock()
	defer r.mu.Unlock()
	var listed []record
	for t := range r.tasks {
		if t.outcome != "" && (t.outcome != Finished || !t.Unlisted && !t.putOff) {
			listed = append(listed, *t)
		}
	}
	slices.SortFunc(listed, func(a, b record) int { return a.order - b.order })
	return listed
}
