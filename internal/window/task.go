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
)

func (k Kind) stage() stage {
	switch k {
	case Server:
		return servers
	case Lease, Cache:
		return support
	default:
		return runnables
	}
}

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
	// IsFailedStart, if set, recognises an error which shows that the start has
	// failed, even if [Config.Started] was closed first.
	IsFailedStart func(error) bool
	// OnReturn, if set, is called once Run has returned.
	OnReturn func()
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
		w.launch(ctx, t, t.Kind.stage())
	}
	return true
}

func (w *Window) launch(ctx context.Context, task Task, s stage) {
	t := w.roster.add(task, s)
	go func() {
		from := originOf(ctx)
		from.window, from.task = w, t
		ctx := withLabel(withOrigin(ctx, from), t.label)
		Guard(func() error { return task.Run(ctx) }, func(err error) {
			// The task counts as running until its failure has been handled, so the
			// window cannot move on without it.
			defer w.roster.leave(s)
			w.finish(ctx, t, err)
			if task.OnReturn != nil {
				task.OnReturn()
			}
		})
	}()
}

// finish records the end of a task. An error before the window has opened opens it.
func (w *Window) finish(ctx context.Context, t *record, err error) {
	w.noticeSignal()
	w.noticeCeiling()
	now := w.clock.read()
	if t.Kind != Hook && (now.isOpen() || ctx.Err() != nil) && onlySaysStopped(err, context.Cause(ctx)) {
		// Some of those errors are known only by their words, so they must not vanish.
		if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, context.Cause(ctx)) {
			defer w.log.Info("Participant's error counts as a normal stop", "kind", t.Kind, "name", t.Name, "error", err.Error())
		}
		err = nil
	}
	if !w.roster.settle(t, err, now) {
		return
	}
	w.log.Error(err, "Participant failed", append([]any{"kind", t.Kind, "name", t.Name}, PanicStack(err)...)...)
	switch {
	case now.isOpen():
	case t.IsFailedStart != nil && t.IsFailedStart(err):
		w.Abort(err)
	default:
		w.Fail(err)
	}
}

// Starter is a runnable, with or without a manager.
type Starter interface{ Start(context.Context) error }

// TaskFor returns the task that runs r. Its name is that of r's [Part], or else
// what r's Name method gives, or else the name of r's function or type.
func TaskFor(r Starter) Task {
	if part := PartOf(r); part != nil {
		return part.Task(r.Start)
	}
	task := Task{Kind: Runnable, Name: strings.TrimPrefix(fmt.Sprintf("%T", r), "*"), Run: r.Start}
	if named, ok := r.(interface{ Name() string }); ok && named.Name() != "" {
		task.Name = named.Name()
	} else if v := reflect.ValueOf(r); v.Kind() == reflect.Func {
		task.Name = strings.TrimSuffix(path.Base(runtime.FuncForPC(v.Pointer()).Name()), "-fm")
	}
	return task
}
