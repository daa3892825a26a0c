package window

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// Group is the part of a window's work that needs the lease: its tasks, their
// cleanups, and the goroutines that they start. It can be cancelled and awaited alone.
type Group struct {
	window                *Window
	untilSignal, untilCut scope
	ended                 event
	// begun says that leader work was let start, and hidden that some is not in the group.
	begun, hidden atomic.Bool

	mu      sync.Mutex
	running int
	idle    chan struct{} // It says that running has come down to 0.
}

// NewGroup returns a group whose tasks are cancelled with parent, which must come
// from [Window.UntilSignal].
func (w *Window) NewGroup(parent context.Context) *Group {
	g := &Group{window: w, ended: newEvent(), idle: make(chan struct{}, 1)}
	g.untilSignal = newScope(withOrigin(parent, origin{window: w, group: g, label: w.labelPrefix(runnables)}))
	g.untilCut = newScope(w.untilCut[runnables].Context)
	return g
}

// UntilSignal is the context of the group's tasks.
func (g *Group) UntilSignal() context.Context { return g.untilSignal.Context }

// Contains reports whether ctx came from the group's work.
func (g *Group) Contains(ctx context.Context) bool { return originOf(ctx).group == g }

// Begin says that this replica leads. It reports false if it is too late for that.
func (g *Group) Begin() bool {
	g.begun.Store(true)
	return g.untilSignal.Err() == nil && !g.window.IsStopping()
}

// NoteHiddenWork says that the program may do leader work outside the group.
func (g *Group) NoteHiddenWork() { g.hidden.Store(true) }

// Go runs a task in the group. It reports false, and runs nothing, once the group
// has been told to stop.
func (g *Group) Go(task Task) bool {
	g.count(+1)
	task.group = g
	if g.untilSignal.Err() != nil || g.window.IsStopping() || !g.window.Go(g.untilSignal.Context, task) {
		g.count(-1)
		return false
	}
	return true
}

// Cancel cancels all of the group's work at once, also what would otherwise go on
// until the drain is cut.
func (g *Group) Cancel(cause error) {
	g.untilCut.end(cause)
	g.untilSignal.end(cause)
}

// Watch returns a channel that is closed when the lease may go: the group has been
// told to stop, and its work is known to have ended. If that cannot be known, the
// channel is closed when the shutdown has nothing else left. It is never closed while
// a task of the group runs. Watch is called once. release says that the lease will then
// be released, which needs a part of the reserve.
func (g *Group) Watch(release bool) <-chan struct{} {
	context.AfterFunc(g.untilSignal.Context, func() {
		guard.Detach()
		if g.window.untilSignal.Err() != nil {
			<-g.window.runnablesCancelled.ch // By then context.AfterFunc has started its goroutines.
		}
		for g.awaitIdle() {
			if g.begun.Load() && (!g.awaitCleanups() || !g.awaitUndeclared(release)) {
				return
			}
			if g.endIfIdle() {
				return
			}
		}
	})
	return g.ended.ch
}

func (g *Group) count(delta int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running += delta; g.running == 0 && len(g.idle) == 0 {
		g.idle <- struct{}{}
	}
}

// awaitIdle reports false if the window has ended first.
func (g *Group) awaitIdle() bool {
	g.count(0)
	for {
		select {
		case <-g.idle:
		case <-g.window.untilExit.Done():
			return false
		}
		g.mu.Lock()
		idle := g.running == 0
		g.mu.Unlock()
		if idle {
			return true
		}
	}
}

func (g *Group) endIfIdle() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running == 0 {
		g.untilCut.end(context.Cause(g.untilSignal)) // The lease may go now, so a later flush.Go must not work.
		g.ended.fire()
	}
	return g.running == 0
}

// awaitCleanups waits for the OnShutdown of the group's runnables, if hooks run. It
// reports false if the window has ended first.
func (g *Group) awaitCleanups() bool {
	w := g.window
	w.noticeSignal()
	w.mu.Lock()
	cleanups := slices.DeleteFunc(slices.Clone(w.hooks.cleanups), func(c *cleanup) bool {
		return c.group != g || w.state != openedBySignal && !w.hooks.launched
	})
	w.mu.Unlock()
	for _, c := range cleanups {
		select {
		case <-c.ended.ch:
		case <-w.untilExit.Done():
			return false
		}
	}
	return true
}

// awaitUndeclared waits until no work outside the group's tasks can be running, or else
// until the shutdown has nothing else left. It reports false if the window has ended first.
func (g *Group) awaitUndeclared(release bool) bool {
	w, began := g.window, time.Now()
	var logOnce, reserveOnce sync.Once
	reserved := 0
	defer func() { w.Revise(func(b *budget.Budget) { b.Waiting[budget.Hooks] -= reserved }) }()
	keep := func(goesLast bool, keysAndValues ...any) {
		logOnce.Do(func() { w.Log().Info("The lease is kept, because leader work may still be running", keysAndValues...) })
		if goesLast && release {
			reserveOnce.Do(func() {
				reserved = 1
				w.Revise(func(b *budget.Budget) { b.Waiting[budget.Hooks]++ })
			})
		}
	}

	if g.hidden.Load() {
		keep(true, "reason", "the program has called Elected")
		<-w.onlyLeaseIsLeft.ch
		// Any runnable may be the one that has waited for the election, also one that was cut.
		for w.roster.stillRuns(runnables) && sleep.For(w.untilExit, pollInterval) == nil {
			continue
		}
		return w.untilExit.Err() == nil
	}
	w.watch(w.untilExit, w.census.Mark(), func(all []process.Goroutines, _ bool) bool {
		left := workOf(all, func(label string) bool { return strings.HasSuffix(label, leaderMark) })
		if functions := left.functions(); len(functions) > 0 {
			keep(time.Since(began) >= runnablePatience, "reason", "a goroutine that it started has not ended", "goroutines", functions)
		}
		return len(left) == 0 || w.onlyLeaseIsLeft.happened()
	})
	return w.untilExit.Err() == nil
}
