package window

import (
	"context"
	"sync"
)

// Group is the part of a window's work that needs the lease: its tasks, and the
// goroutines that they start with [Go]. It can be cancelled and awaited alone.
type Group struct {
	window           *Window
	work, live       context.Context
	endWork, endLive context.CancelCauseFunc
	ended            event
	hasLease         bool

	mu      sync.Mutex
	running int
}

// NewGroup returns a group whose tasks are cancelled with work, which must come
// from [Window.Work]. hasLease is false for a manager without leader election.
func (w *Window) NewGroup(work context.Context, hasLease bool) *Group {
	g := &Group{window: w, ended: newEvent(), hasLease: hasLease}
	g.work, g.endWork = context.WithCancelCause(withOrigin(work, origin{window: w, group: g}))
	g.live, g.endLive = context.WithCancelCause(w.live)
	context.AfterFunc(g.work, func() { g.count(0) })
	return g
}

// Work is the context of the group's tasks.
func (g *Group) Work() context.Context { return g.work }

// Contains reports whether ctx came from the group's work.
func (g *Group) Contains(ctx context.Context) bool { return originOf(ctx).group == g }

// Go runs a task in the group. It reports false, and runs nothing, once the group
// has been told to stop.
func (g *Group) Go(task Task) bool {
	g.count(+1)
	task.OnReturn = func() { g.count(-1) }
	if g.work.Err() != nil || g.window.IsStopping() || !g.window.Go(g.work, task) {
		g.count(-1)
		return false
	}
	return true
}

// Cancel cancels all of the group's work at once, also what would otherwise go on
// until the ceiling.
func (g *Group) Cancel(cause error) {
	g.endLive(cause)
	g.endWork(cause)
}

// Ended is closed when the group has been told to stop, and all its work has returned.
func (g *Group) Ended() <-chan struct{} { return g.ended.ch }

func (g *Group) count(delta int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running += delta; g.running == 0 && g.work.Err() != nil {
		if g.hasLease { // It may go now, so a goroutine that is started later must not work.
			g.endLive(context.Cause(g.work))
		}
		g.ended.fire()
	}
}
