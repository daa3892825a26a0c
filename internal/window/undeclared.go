package window

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// A handler that answers 202, and does its work in a bare go statement, has declared
// nothing. But its goroutine has the server's label, so the drain can wait for it.

// The drain waits for undeclared goroutines as long as one ends this often.
const (
	// Nearly all that a request leaves is short work.
	requestPatience = 10 * time.Second
	// What a runnable leaves was cancelled at the signal, and some loops ignore that.
	// It holds for what a hook leaves too.
	runnablePatience = time.Second
)

// The census is asked at growing intervals, and decides itself when to look. The first
// ones are short, because a goroutine that the first look sees is often about to end.
const (
	firstPollInterval = 100 * time.Microsecond
	pollInterval      = 5 * time.Millisecond
)

const (
	serverMark = "/server"
	leaderMark = "/leader"
)

// newLabel returns a label that says all that the wait must know, because the
// roster forgets a runnable that returns early.
func (w *Window) newLabel(task Task, s stage) string {
	label := w.labelPrefix(s) + process.NewID()
	if task.Kind == Server {
		label += serverMark
	}
	if task.group != nil {
		label += leaderMark
	}
	return label
}

func (w *Window) labelPrefix(s stage) string { return w.id + strconv.Itoa(int(s)) + "/" }

// cancelAs ends a context in a goroutine that has a stage's label. The goroutines of
// context.AfterFunc start from there, and so are waited for. They may be leader work.
func (w *Window) cancelAs(s stage, ctx scope, cause error) {
	within(context.Background(), func() {
		label := w.labelPrefix(s)
		if s == runnables {
			label += leaderMark
		}
		process.Label(context.Background(), label, "")
		ctx.end(cause)
	})
	w.roster.update(func() { w.roster.leftAt[s] = w.census.Mark() })
}

// work counts goroutines by their function. That is "" for those that have not begun.
type work map[string]int

// workOf returns the goroutines that do the program's work, and whose label is wanted.
func workOf(all []process.Goroutines, wanted func(label string) bool) work {
	counts := work{}
	for _, g := range all {
		if g.IsWork && wanted(g.Label) {
			counts[g.Func] += g.Count
		}
	}
	return counts
}

func (w work) functions() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w)), func(f string) bool { return f == "" })
}

// watch calls enough with a profile from after the mark, and then with newer ones, until
// it returns true or ctx ends.
func (w *Window) watch(ctx context.Context, mark int64, enough func(all []process.Goroutines, outdated bool) bool) {
	runtime.Gosched() // Those that are about to end, or to begin, can do so.
	pause := firstPollInterval
	for all, outdated := w.census.Since(mark), false; !enough(all, outdated); all, outdated = w.census.Recent() {
		if sleep.For(ctx, pause) != nil {
			return
		}
		pause = min(2*pause, pollInterval)
	}
}

// progress tells whether some goroutines keep ending.
type progress struct {
	patience time.Duration
	lastEnd  time.Time
	before   work
	ids      map[string]bool // They are from a while after lastEnd, or nil.
}

// goesOn takes the newest counts, and reports whether the goroutines are worth waiting for.
func (p *progress) goesOn(now work) bool {
	ended := false
	for function, count := range p.before {
		ended = ended || now[function] < count
	}
	p.before = now
	// In a pool a new goroutine takes the place of each that ends, and the counts stand
	// still. Only their numbers show that, and those cost too much to read every time.
	switch still := time.Since(p.lastEnd); {
	case len(now) == 0 || p.patience == 0:
		return false
	case ended || still < p.patience/10:
	case p.ids == nil:
		p.ids = process.GoroutineIDs(now.functions())
	case still >= p.patience:
		left := process.GoroutineIDs(now.functions())
		if ended = slices.ContainsFunc(slices.Collect(maps.Keys(p.ids)), func(id string) bool { return !left[id] }); !ended {
			p.patience = 0 // It has run out, while others may still be waited for.
			return false
		}
	}
	if ended {
		p.lastEnd, p.ids = time.Now(), nil
	}
	return true
}

// awaitUndeclared waits for the goroutines that the tasks of a stage have left. It
// never waits past the stage's cut.
func (w *Window) awaitUndeclared(s stage) {
	mark, hadWork := w.roster.pastWork(s)
	if !hadWork {
		return
	}
	ctx, gone := w.untilCut[s], false
	inStage := func(label string) bool { return strings.HasPrefix(label, w.labelPrefix(s)) }
	ofRequests := func(label string) bool { return inStage(label) && strings.Contains(label, serverMark) }
	ofOthers := func(label string) bool { return inStage(label) && !ofRequests(label) }
	returned := ctx.Err() == nil && within(ctx, func() {
		requests := progress{patience: requestPatience, lastEnd: time.Now()}
		others := progress{patience: runnablePatience, lastEnd: time.Now()}
		w.watch(ctx, mark, func(all []process.Goroutines, outdated bool) bool {
			if gone = len(workOf(all, inStage)) == 0; outdated && !gone {
				return false // Goroutines may be ending, so this is no standstill.
			}
			first, second := requests.goesOn(workOf(all, ofRequests)), others.goesOn(workOf(all, ofOthers))
			return !first && !second
		})
	})
	if !returned || !gone {
		w.leftUndeclared.Store(true)
	}
}

// undeclaredAtExit lists what the drain has not waited for. The goroutines of a
// participant that was cut are left out, because that is named already.
func (w *Window) undeclaredAtExit(records []record) []Unprotected {
	if !w.leftUndeclared.Load() {
		return nil
	}
	cut := slices.DeleteFunc(slices.Clone(records), func(t record) bool { return t.limit == 0 })
	byFunc := map[string]Unprotected{}
	for _, g := range w.census.Last() {
		awaited := slices.ContainsFunc(stagesOf(budget.Drain, budget.Hooks), func(s stage) bool { return strings.HasPrefix(g.Label, w.labelPrefix(s)) })
		if awaited && g.Func != "" && !slices.ContainsFunc(cut, func(t record) bool { return t.owns(g) }) {
			byFunc[g.Func] = Unprotected{Goroutine, g.Func, byFunc[g.Func].Count + g.Count, g.File}
		}
	}
	return slices.SortedFunc(maps.Values(byFunc), func(a, b Unprotected) int {
		return cmp.Or(b.Count-a.Count, cmp.Compare(a.Name, b.Name))
	})
}

// owns reports whether the goroutines are the task's, or were started by it.
func (t record) owns(g process.Goroutines) bool {
	if t.Kind == Goroutine {
		return g.Name == t.Name
	}
	return g.Label == t.label || g.Label == t.label+leaderMark
}

// maxStackBytes limits the stacks that are logged for one participant.
const maxStackBytes = 16 << 10

// stackOf returns the stacks of a task that has overrun, from just before the cut if
// they were taken in time.
func (w *Window) stackOf(t record) string {
	all := w.census.Last()
	if early := w.stacks[t.stage.turn()].Load(); early != nil {
		all = *early
	}
	var stack strings.Builder
	for _, g := range all {
		if room := maxStackBytes - stack.Len(); room > 0 && t.owns(g) {
			stack.WriteString(g.Stack[:min(len(g.Stack), room)] + "\n\n")
		}
	}
	return stack.String()
}
