package manager

import (
	"context"
	"sync"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// leaderWork is the runnables that need the lease.
type leaderWork struct {
	// ctx ends at the signal, and when the lease is lost. It carries, under
	// finishKey, a context that ends at the ceiling, and when the lease is lost.
	ctx    context.Context
	cancel context.CancelCauseFunc // both

	elected chan struct{}
	idle    chan struct{} // ctx has ended, and they have all returned

	mu      sync.Mutex
	running int
	settle  func() // closes idle
}

func newLeaderWork(work, live context.Context) *leaderWork {
	finish, endFinish := context.WithCancelCause(live)
	ctx, end := context.WithCancelCause(context.WithValue(work, finishKey{}, finish))
	l := &leaderWork{ctx: ctx, elected: make(chan struct{}), idle: make(chan struct{})}
	l.settle = sync.OnceFunc(func() { close(l.idle) })
	l.cancel = func(cause error) {
		endFinish(cause)
		end(cause)
	}
	context.AfterFunc(ctx, func() { l.count(0) })
	return l
}

// launch runs a task, unless idle may have been closed already.
func (l *leaderWork) launch(w *window.Window, task window.Task) bool {
	l.count(+1)
	task.OnReturn = func() { l.count(-1) }
	if l.ctx.Err() != nil || w.IsStopping() || !w.Go(l.ctx, task) {
		l.count(-1)
		return false
	}
	return true
}

func (l *leaderWork) count(delta int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running += delta; l.running == 0 && l.ctx.Err() != nil {
		l.settle()
	}
}

func (l *leaderWork) wasElected() bool {
	select {
	case <-l.elected:
		return true
	default:
		return false
	}
}
