package window

import (
	"context"
	"errors"

	"github.com/go-logr/logr"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
)

// ErrOpened refuses what is added too late.
var ErrOpened = errors.New("shutdown has already begun")

// Part is what a server, a flush.Runnable or a queue brings to a window. All
// but Name is optional.
type Part struct {
	Name string
	// Log is for a window of the part's own.
	Log logr.Logger
	// Err is a bad setting, which is reported before anything serves.
	Err error

	Hook func(context.Context) error
	// States identify the state behind Hook; see [StatePart].
	States []any
	Queue  Queue
	Server ServerPart
}

// ServerPart is a server as the window drives it.
type ServerPart interface {
	// Listen binds. Its error is a failed start.
	Listen() error
	// Serve returns when the server has drained, or promptly after w.Live has
	// ended. It calls w.Fail if it can no longer accept. ctx ends when the window
	// opens, or before that if whoever started the server stops it alone.
	Serve(ctx context.Context, w *Window) error
	// InFlight describes the requests that a cut would break, or is empty. It
	// is called with the window's lock held, and must be quick.
	InFlight() string
}

// Member is embedded, under an unexported alias, by the public types that carry
// a [Part], so that the manager finds the part without their exporting it.
type Member struct{ p *Part }

// NewMember wraps a part.
func NewMember(p *Part) Member { return Member{p} }

func (m Member) member() Member { return m }

// MemberOf returns the Member that v embeds, or the zero one.
func MemberOf(v any) Member {
	if m, ok := v.(interface{ member() Member }); ok {
		return m.member()
	}
	return Member{}
}

// PartOf returns the part that v carries, or nil.
func PartOf(v any) *Part { return MemberOf(v).p }

// Join registers the part's hook and queue, once.
func (w *Window) Join(p *Part) error {
	if p.Err != nil {
		return p.Err
	}
	process.Lock()
	defer process.Unlock()
	w.mu.Lock()
	joined, opened := w.parts[p], !w.openedAt.IsZero()
	if !joined && !opened {
		w.parts[p] = true
		w.states = append(w.states, p.States...)
		if p.Hook != nil {
			w.hooks = append(w.hooks, &task{Task: Task{Kind: Hook, Name: p.Name, Run: p.Hook}})
		}
	}
	w.mu.Unlock()
	switch {
	case !joined && opened:
		return ErrOpened
	case !joined && p.Queue != nil:
		w.hold(p.Queue)
	}
	return nil
}

// Task returns the task that runs start, the Start method of the part's owner.
func (p *Part) Task(start func(context.Context) error) Task {
	if p.Server != nil {
		return Task{Kind: KindServer, Name: p.Name, Run: start}
	}
	return Task{Kind: Runnable, Name: p.Name, Run: start, Unlisted: true}
}

// Start is the Start method of every member. It joins the window that ctx came
// from, if that has not opened, and otherwise runs one of its own.
func (p *Part) Start(ctx context.Context) error {
	if p.Err != nil {
		return p.Err
	}
	outer := From(ctx)
	if outer != nil && outer.Join(p) == nil {
		return p.serve(ctx, outer)
	}

	budget, err := BudgetFromEnv()
	if err != nil {
		return err
	}
	w := New(Config{Budget: budget, Log: Logger(p.Log), Values: ctx})
	if err := w.Join(p); err != nil {
		return err
	}
	task := p.Task(func(ctx context.Context) error { return p.serve(ctx, w) })
	task.OnFailure = func(err error) {
		if IsFailedStart(err) {
			w.Abort(err)
		} else {
			w.Fail(err)
		}
	}
	return w.Run(ctx, func() {
		if p.Server != nil {
			w.LogLimits(true)
		}
		w.Go(w.work, task)
	}).Err
}

func (p *Part) serve(ctx context.Context, w *Window) error {
	if p.Server == nil {
		<-ctx.Done()
		return nil
	}
	if err := p.Server.Listen(); err != nil {
		return startError{err}
	}
	if t, ok := ctx.Value(taskKey{}).(*task); ok {
		w.mu.Lock()
		t.inFlight = p.Server.InFlight
		w.mu.Unlock()
	}
	return p.Server.Serve(ctx, w)
}

type startError struct{ error }

func (e startError) Unwrap() error { return e.error }

// IsFailedStart reports whether err came from [ServerPart.Listen].
func IsFailedStart(err error) bool {
	_, ok := errors.AsType[startError](err)
	return ok
}

// Logger returns log, or controller-runtime's if log is unset.
func Logger(log logr.Logger) logr.Logger {
	if log.GetSink() == nil {
		return logf.Log.WithName("lastcall")
	}
	return log
}

// LogLimits writes the line that says what a shutdown will have to fit.
func (w *Window) LogLimits(hasServer bool) {
	l := w.Limits()
	if !hasServer {
		l.DrainDelay = 0
	}
	w.log.Info("Shutdown limits", "gracePeriod", l.Grace.String(), "source", l.Source,
		"ceiling", l.Ceiling.String(), "drainDelay", l.DrainDelay.String())
}
