package window

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"
)

// Kind decides in which phase a participant is awaited.
type Kind string

// The kinds of participant.
const (
	Hook       Kind = "hook"
	KindServer Kind = "server"
	Controller Kind = "controller"
	Runnable   Kind = "runnable"
	Lease      Kind = "lease"
	Cache      Kind = "cache"
)

// Task is a participant: something that the window waits for, and names.
type Task struct {
	Kind Kind
	Name string
	Run  func(context.Context) error
	// Unlisted leaves the task out of the result unless it ends badly.
	Unlisted bool
	// Due, if set, is closed when it is the task's turn to end. Until then it
	// only waits for others, and is not blamed at the ceiling.
	Due <-chan struct{}
	// OnFailure handles an error that comes before the window has opened. It
	// must stop the window; the default is [Window.Fail].
	OnFailure func(error)
	// OnReturn, if set, is called once Run has returned.
	OnReturn func()
}

// task is a Task with its record, which the window's lock guards.
type task struct {
	Task
	label    string
	inFlight func() string
	outcome  Outcome // empty while it runs
	duration time.Duration
	detail   string
	err      error
}

// Go runs a task. It reports false, and runs nothing, once the window has opened.
func (w *Window) Go(ctx context.Context, t Task) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.openedAt.IsZero() {
		return false
	}
	w.launch(ctx, &task{Task: t})
	return true
}

func (w *Window) launch(ctx context.Context, t *task) {
	t.label = newLabel()
	w.tasks = append(w.tasks, t)
	w.running[t.Kind]++
	go func() {
		ctx := withLabel(context.WithValue(ctx, taskKey{}, t), t.label)
		Guard(func() error { return t.Run(ctx) }, func(err error) { w.finish(ctx, t, err) })
	}()
}

func (w *Window) finish(ctx context.Context, t *task, err error) {
	w.mu.Lock()
	w.noticeSignal()
	w.noticeCeiling()
	early := w.openedAt.IsZero()
	if t.Kind != Hook && ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
		err = nil // it stopped because it was told to
	}
	switch {
	case early && err == nil:
		w.tasks = slices.DeleteFunc(w.tasks, func(other *task) bool { return other == t })
	case t.outcome != "": // it was cut off
		t.err = err
	default:
		t.outcome, t.err = Finished, err
		if err != nil {
			t.outcome = Failed
		}
		if !early {
			t.duration = time.Since(w.openedAt)
		}
	}
	failed := t.outcome == Failed
	w.mu.Unlock()

	if failed {
		w.log.Error(err, "Participant failed", append([]any{"kind", t.Kind, "name", t.Name}, PanicStack(err)...)...)
	}
	// The task still counts as running, so the window cannot pass a phase
	// before the failure has been handled.
	if failed && early && t.OnFailure != nil {
		t.OnFailure(err)
	} else if failed && early {
		w.Fail(err)
	}
	if t.OnReturn != nil {
		t.OnReturn()
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.running[t.Kind]--
	w.advance()
}

func isError(target error) func(error) bool {
	return func(err error) bool { return errors.Is(err, target) }
}

type panicError struct {
	text, stack string
}

func (e *panicError) Error() string { return "panic: " + e.text }

// Guard calls f and then done with its result, also when f panics or ends its
// goroutine.
func Guard(f func() error, done func(error)) {
	err := errGoexit
	defer func() {
		if value := recover(); value != nil {
			err = &panicError{fmt.Sprint(value), string(debug.Stack())}
		}
		done(err)
	}()
	err = f()
}

var errGoexit = errors.New("ended its goroutine with runtime.Goexit")

// PanicStack returns a key and value for the log if [Guard] made err from a
// panic, and otherwise nothing.
func PanicStack(err error) []any {
	if p, ok := errors.AsType[*panicError](err); ok {
		return []any{"stack", p.stack}
	}
	return nil
}
