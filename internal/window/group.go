package window

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/lastcall-k8s/lastcall/internal/guard"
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
	g.untilSignal = newScope(withOrigin(parent, origin{window: w, group: g}))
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
// a task of the group runs. Watch is called once.
func (g *Group) Watch() <-chan struct{} {
	context.AfterFunc(g.untilSignal.Context, func() {
		guard.Detach()
		for g.awaitIdle() {
			if g.begun.Load() {
				g.awaitCleanups()
				g.awaitUndeclared()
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

// awaitCleanups waits for the OnShutdown of the group's runnables, if hooks run.
func (g *Group) awaitCleanups() {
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
		case <-w.onlyLeaseIsLeft.ch:
		}
	}
}

// awaitUndeclared waits until no work outside the group's tasks can be running, or
// else until the shutdown has nothing else left.
func (g *Group) awaitUndeclared() {
	w := g.window
	keep := func(reason string, keysAndValues ...any) {
		w.Log().Info("The lease is kept, because leader work may still be running", append([]any{"reason", reason}, keysAndValues...)...)
	}
	if g.hidden.Load() {
		keep("the program has called Elected")
		<-w.onlyLeaseIsLeft.ch
		return
	}
	logged := false
	isLeaders := func(label string) bool { return strings.HasSuffix(label, leaderMark) }
	w.watchWork(w.untilExit, isLeaders, func(left map[sort]int) bool {
		for sort := range left {
			if sort.function != "" && !logged {
				logged = true
				keep("a goroutine that it started has not ended", "goroutine", sort.function)
			}
		}
		return len(left) == 0 || w.onlyLeaseIsLeft.happened()
	})
}
