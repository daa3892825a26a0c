package window

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/process"
)

// Part is what a server, a flush.Runnable or a queue brings to a window. All
// but Name is optional.
type Part struct {
	Name string
	// Log is the logger that the user chose. Without one, the part uses that of the
	// window which it joins, or [process.Log] in a window of its own.
	Log logr.Logger
	// Err is a bad setting, which is reported before anything serves.
	Err error

	Hook      func(context.Context) error
	OnFailure func(ctx context.Context, cause error)
	Queue     *process.Queue
	Server    ServerSteps

	// [StatePart] sets these. They identify the state behind Hook.
	states    []any
	innermost State

	progress serverProgress
}

// Member is embedded, under an unexported alias, by the public types that carry
// a [Part], so that the manager finds the part without their exporting it.
type Member struct{ p *Part }

// NewMember wraps a part.
func NewMember(p *Part) Member { return Member{p} }

func (m Member) part() *Part { return m.p }

// PartOf returns the part that v carries, or nil.
func PartOf(v any) *Part {
	if m, ok := v.(interface{ part() *Part }); ok {
		return m.part()
	}
	return nil
}

var errClosedQueue = errors.New("has been closed by an earlier shutdown; make a new one")

// Join registers the part's hook and queue, so that they are cleaned up even if
// the part never starts. Joining again does nothing.
func (w *Window) Join(p *Part) error {
	if p.Err != nil {
		return p.Err
	}
	isClosedQueue := p.Queue != nil && p.Queue.ShutdownBegun()
	w.mu.Lock()
	joined, opened := w.parts[p], w.state != notOpened
	if !joined && !opened && !isClosedQueue {
		w.parts[p] = true
		if p.Hook != nil || p.OnFailure != nil {
			w.hooks.parts = append(w.hooks.parts, p)
		}
	}
	w.mu.Unlock()
	switch {
	case joined:
	case opened:
		return ErrOpened
	case isClosedQueue:
		return fmt.Errorf("queue %q %w", p.Name, errClosedQueue)
	case p.Queue != nil && !w.Hold(p.Queue):
		return ErrOpened
	default:
		w.holder.AddStates(p.states)
	}
	return nil
}

// Task returns the task that runs start, the Start method of the part's owner.
func (p *Part) Task(start func(context.Context) error) Task {
	if p.Server != nil {
		return Task{Kind: Server, Name: p.Name, Run: start, IsFailedStart: p.failedToListen, part: p}
	}
	return Task{Kind: Runnable, Name: p.Name, Run: start, Unlisted: true, Passive: true, part: p}
}

// Start is the Start method of every member. It joins the window that ctx came
// from, if that has not opened, and otherwise runs one of its own.
func (p *Part) Start(ctx context.Context) error {
	if p.Server != nil {
		if p.progress.started.Swap(true) {
			return fmt.Errorf("server %q has already been started", p.Name)
		}
		defer p.closeServer()
	}
	if p.Err != nil {
		return p.Err
	}
	if outer := From(ctx); outer != nil && outer.Join(p) == nil {
		return p.runIn(ctx, outer)
	}

	b, err := budget.FromEnv()
	if err != nil {
		return err
	}
	log := process.FirstLog(p.Log, process.Log())
	w := New(Config{Budget: b, Log: func() logr.Logger { return log }, Values: ctx})
	if err := w.Join(p); errors.Is(err, errClosedQueue) {
		return nil // A queue's Start may come after its owner has closed it.
	} else if err != nil {
		return err
	}
	return w.Run(ctx, func() {
		if p.Server != nil {
			w.noteServer()
			w.LogLimits()
		}
		w.Go(w.UntilSignal(), p.Task(func(ctx context.Context) error { return p.runIn(ctx, w) }))
	}).Err
}

// runIn serves, if the part is a server. Otherwise it only waits, because the
// window runs the hook and closes the queue.
func (p *Part) runIn(ctx context.Context, w *Window) error {
	if p.Server != nil {
		return w.runServer(ctx, p)
	}
	if p.Queue == nil {
		<-ctx.Done()
		return nil
	}
	select {
	case <-ctx.Done():
	case <-p.Queue.Released():
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.parts, p) // A program may make and close a queue for each of its tenants.
	}
	return nil
}
