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

// sort is what the goroutines have in common that the wait counts together.
type sort struct {
	function string
	patience time.Duration
}

// countWork counts the goroutines that do the program's work, and whose label is wanted.
func countWork(all []process.Goroutines, wanted func(label string) bool) map[sort]int {
	counts := map[sort]int{}
	for _, g := range all {
		if g.IsWork && wanted(g.Label) {
			patience := runnablePatience
			if strings.Contains(g.Label, serverMark) {
				patience = requestPatience
			}
			counts[sort{g.Func, patience}] += g.Count
		}
	}
	return counts
}

// watchWork calls enough with the counts, at once and then again and again, until it
// returns true or ctx ends.
func (w *Window) watchWork(ctx context.Context, wanted func(label string) bool, enough func(map[sort]int) bool) {
	runtime.Gosched() // Those that are about to end, or to begin, can do so.
	pause := firstPollInterval
	for all := w.census.Now(); !enough(countWork(all, wanted)); all = w.census.Recent() {
		if sleep.For(ctx, pause) != nil {
			return
		}
		pause = min(2*pause, pollInterval)
	}
}

// awaitUndeclared waits for the goroutines that the tasks of a stage have left. It
// never waits past the stage's cut.
func (w *Window) awaitUndeclared(s stage) {
	if !w.roster.hasHadWork(s) {
		return
	}
	ctx, gone := w.untilCut[s], false
	inStage := func(label string) bool { return strings.HasPrefix(label, w.labelPrefix(s)) }
	returned := ctx.Err() == nil && within(ctx, func() {
		start := time.Now()
		lastEnd := map[time.Duration]time.Time{requestPatience: start, runnablePatience: start}
		var before map[sort]int
		w.watchWork(ctx, inStage, func(now map[sort]int) bool {
			for sort, count := range before {
				if now[sort] < count {
					lastEnd[sort.patience] = time.Now()
				}
			}
			before, gone = now, len(now) == 0
			for sort := range now {
				if time.Since(lastEnd[sort.patience]) < sort.patience {
					return false
				}
			}
			return true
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
		inDrain := slices.ContainsFunc([]stage{runnables, servers, backends}, func(s stage) bool { return strings.HasPrefix(g.Label, w.labelPrefix(s)) })
		if inDrain && g.Func != "" && !slices.ContainsFunc(cut, func(t record) bool { return t.owns(g) }) {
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
	return g.Label == t.label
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
