package window

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/process"
)

// Kind says what a participant is. It decides when the window waits for it.
type Kind string

// The kinds of participant.
const (
	Hook       Kind = "hook"
	Server     Kind = "server"
	Controller Kind = "controller"
	Runnable   Kind = "runnable"
	Goroutine  Kind = "goroutine"
	Lease      Kind = "lease"
	Cache      Kind = "cache"
	Port       Kind = "port" // It is no participant, and can only be [Unprotected].
)

// Task is a participant: something that the window waits for, and names.
type Task struct {
	Kind Kind
	Name string
	Run  func(context.Context) error
	// Unlisted leaves the task out of the result unless it ends badly.
	Unlisted bool
	// Passive says that Run is the library's, and leaves no goroutine of the program.
	Passive bool
	// Backend keeps the task running until the other servers and runnables have ended.
	Backend bool
	// AfterRunnables keeps a server listening until the runnables have ended.
	AfterRunnables bool
	// IsFailedStart, if set, recognises an error which shows that the start has
	// failed, even if [Config.Started] was closed first.
	IsFailedStart func(error) bool

	part    *Part
	cleanup *cleanup
	group   *Group
}

func (t Task) stage() stage {
	switch {
	case t.Kind == Lease:
		return lease
	case t.Kind == Cache:
		return caches
	case t.Backend:
		return backends
	case t.Kind == Server:
		return servers
	default:
		return runnables
	}
}

// Go runs tasks. It reports false, and runs none of them, once the window has opened.
func (w *Window) Go(ctx context.Context, tasks ...Task) bool {
	if slices.ContainsFunc(tasks, func(t Task) bool { return t.Kind == Server }) {
		w.noteServer()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state != notOpened {
		return false
	}
	for _, t := range tasks {
		if t.cleanup != nil {
			t.cleanup.started, t.cleanup.stage, t.cleanup.group = true, t.stage(), t.group
		}
		w.launch(ctx, t, t.stage())
	}
	return true
}

func (w *Window) launch(ctx context.Context, task Task, s stage) {
	t := w.newRecord(task, s)
	go func() {
		ctx := w.enter(ctx, t)
		guard.Run(func() error { return t.Run(ctx) }, func(err error) {
			guard.Detach()
			// The task counts as running until its failure has been handled, so the
			// window cannot move on without it.
			defer w.roster.leave(t.stage)
			w.finish(ctx, t, err)
			w.stopWaiting(t)
			if t.cleanup != nil {
				t.cleanup.returned.fire()
			}
			if t.group != nil {
				t.group.count(-1)
			}
		})
	}()
}

// enter makes this goroutine the task's, and returns the task's context.
func (w *Window) enter(ctx context.Context, t *record) context.Context {
	if t.stage == backends {
		ctx = Outliving(ctx, w.untilBackendsStop)
		w.waitBehind(t, budget.Drain)
	}
	from := originOf(ctx)
	from.window, from.task, from.label = w, t, t.label
	return process.Label(withOrigin(ctx, from), t.label, "")
}

func (w *Window) newRecord(task Task, s stage) *record {
	t := &record{Task: task, stage: s, label: w.newLabel(task, s)}
	w.roster.add(t)
	return t
}

// finish records the end of a task. An error before the window has opened opens it.
func (w *Window) finish(ctx context.Context, t *record, err error) {
	w.noticeSignal()
	w.noticeCeiling()
	now, outcome := w.clock.read(), Finished
	switch {
	case err == nil:
		if !now.isOpen() && ctx.Err() == nil && t.Kind == Runnable && !t.Unlisted {
			w.Log().Info("A runnable returned before the signal; the rest goes on without it", "name", t.Name)
		}
	case t.Kind != Hook && (now.isOpen() || ctx.Err() != nil):
		outcome = outcomeOfStop(err, context.Cause(ctx))
	default:
		outcome = Failed
	}
	switch outcome {
	case Finished:
		err = nil
	case Interrupted:
		w.Log().Info("Participant's error counts as a normal stop", "kind", t.Kind, "name", t.Name, "error", err.Error())
	}
	if !w.roster.settle(t, outcome, err, now) {
		return
	}
	w.logFailure(t.Kind, t.Name, err)
	switch {
	case now.isOpen():
	case t.IsFailedStart != nil && t.IsFailedStart(err):
		w.Abort(err)
	default:
		w.Fail(err)
	}
}

func (w *Window) logFailure(kind Kind, name string, err error) {
	w.Log().Error(err, "Participant failed", append([]any{"kind", kind, "name", name}, guard.PanicStack(err)...)...)
}

// Conclude lets the task that ctx came from say how it ends. That is never an error of Run.
func Conclude(ctx context.Context, outcome Outcome, detail string) {
	from := originOf(ctx)
	t, elapsed := from.task, from.window.clock.read().elapsed()
	from.window.roster.update(func() {
		t.outcome, t.detail, t.duration, t.excused = outcome, detail, elapsed, true
		if t.err = nil; outcome != Finished && detail != "" {
			t.err = errors.New(detail)
		}
	})
}

// AllowInterruption says of the task that ctx came from that it may go on until it is
// cut, although it could have stopped at the signal. If it returns then, that is no error.
func AllowInterruption(ctx context.Context) {
	if from := originOf(ctx); from.task != nil {
		from.window.roster.update(func() { from.task.interruptible = true })
	}
}

// WaitBehindDrain keeps the reserve for the task that ctx came from, until that returns.
func WaitBehindDrain(ctx context.Context) {
	from := originOf(ctx)
	from.window.waitBehind(from.task, budget.Drain)
}

// waitBehind makes the window cut a turn early, as long as the task runs.
func (w *Window) waitBehind(t *record, turn budget.Turn) {
	var known bool
	w.roster.update(func() { known, t.waitsBehind[turn] = t.waitsBehind[turn], true })
	if !known {
		w.Revise(func(b *budget.Budget) { b.Waiting[turn]++ })
	}
}

// stopWaiting gives back what a task that has returned had kept. It marks every turn
// as known, so that a goroutine which the task has left keeps nothing.
func (w *Window) stopWaiting(t *record) {
	var waited [budget.Turns]bool
	w.roster.update(func() {
		for turn := range budget.Turns {
			waited[turn], t.waitsBehind[turn] = t.waitsBehind[turn], true
		}
	})
	for turn := range budget.Turns {
		if waited[turn] {
			w.Revise(func(b *budget.Budget) { b.Waiting[turn]-- })
		}
	}
}

// Starter is a runnable, with or without a manager.
type Starter interface{ Start(context.Context) error }

// Backend is what serve.Backend returns.
type Backend struct{ Inner Starter }

// Start runs the part as it is. A window never calls it, but takes the part out.
func (b Backend) Start(ctx context.Context) error {
	if guard.IsNil(b.Inner) {
		return errors.New("the backend is nil")
	}
	return b.Inner.Start(ctx)
}

// NeedLeaderElection returns false: every replica serves.
func (Backend) NeedLeaderElection() bool { return false }

// Unwrap takes a part out of any [Backend] around it.
func Unwrap(r Starter) (inner Starter, isBackend bool) {
	if b, ok := r.(Backend); ok {
		inner, _ = Unwrap(b.Inner)
		return inner, true
	}
	return r, false
}

// TaskFor returns the task that runs r. Its name is that of r's [Part], or else
// what r's Name method gives, or else the name of r's function or type. If r has
// an OnShutdown method of the program's, the window calls that after Start.
func (w *Window) TaskFor(r Starter) Task {
	v := reflect.ValueOf(r)
	task := Task{Kind: Runnable, Name: strings.TrimPrefix(fmt.Sprintf("%T", r), "*"), Run: r.Start}
	if part := PartOf(r); part != nil {
		task = part.Task(r.Start)
		if process.InLibrary(reflect.Indirect(v).Type().PkgPath()) {
			return task
		}
		task.Passive = false // The program's type embeds one of ours, and may have its own methods.
	} else if named, ok := r.(interface{ Name() string }); ok && named.Name() != "" {
		task.Name = named.Name()
	} else if v.Kind() == reflect.Func {
		task.Name = strings.TrimSuffix(path.Base(runtime.FuncForPC(v.Pointer()).Name()), "-fm")
	}
	if state, ok := r.(State); ok {
		task.cleanup = w.addCleanup(task.Name, state)
	}
	return task
}
