package window

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/go-logr/logr"
)

// Outcome is how a participant ended.
type Outcome string

// The outcomes.
const (
	Finished    Outcome = "finished"
	Failed      Outcome = "failed"
	Overran     Outcome = "overran"
	Interrupted Outcome = "interrupted" // It was running at an abort.
	Skipped     Outcome = "skipped"     // It is a hook, and there was no signal.
)

// Result is the account of a window.
type Result struct {
	Limits   Limits
	Duration time.Duration
	Tasks    []TaskResult
	Queues   []QueueResult
	// Err is what Start returns.
	Err error
}

// TaskResult is the account of a participant.
type TaskResult struct {
	Kind     Kind
	Name     string
	Outcome  Outcome
	Duration time.Duration
	Detail   string
	Err      error
	stack    string
}

// QueueResult is the account of a queue.
type QueueResult struct {
	Name string
	Counts
	Err error
}

func (w *Window) result(tasks []record, stacks map[string]string, queues []QueueResult) Result {
	now := w.clock.read()
	r := Result{Limits: now.limits, Duration: now.elapsed(), Queues: queues}
	w.mu.Lock()
	defer w.mu.Unlock()

	errs := slices.Clone(w.failures)
	for _, t := range tasks {
		err := t.blame(r.Limits.Ceiling)
		r.Tasks = append(r.Tasks, TaskResult{t.Kind, t.Name, t.outcome, t.duration, t.detail, err, stacks[t.label]})
		// The failure that opened the window is given once, with its name.
		if i := slices.IndexFunc(errs[:len(w.failures)], isError(t.err)); t.outcome == Failed && i >= 0 {
			errs[i] = err
		} else if err != nil {
			errs = append(errs, err)
		}
	}
	if w.hooks.ctx == nil {
		for _, hook := range w.hooks.tasks {
			r.Tasks = append(r.Tasks, TaskResult{Kind: Hook, Name: hook.Name, Outcome: Skipped})
		}
	}
	for _, q := range queues {
		if q.Err != nil {
			errs = append(errs, q.Err)
		}
	}
	if r.Err = errors.Join(errs...); len(errs) == 1 {
		r.Err = errs[0]
	}
	if r.Overran() && r.Limits.Source == "default" {
		r.Err = fmt.Errorf("%w (the grace period is not known, so %s was a guess: set %s or the GracePeriod option)",
			r.Err, r.Limits.Grace, GracePeriodVar)
	}
	return r
}

// Overran reports whether anything was still running at the ceiling.
func (r Result) Overran() bool {
	return slices.ContainsFunc(r.Tasks, func(t TaskResult) bool { return t.Outcome == Overran })
}

// Abandoned reports whether a queue lost messages. That is not always an error.
func (r Result) Abandoned() bool {
	return slices.ContainsFunc(r.Queues, func(q QueueResult) bool { return q.Abandoned > 0 })
}

// blame returns the error, if any, that names the task.
func (t record) blame(ceiling time.Duration) error {
	var err error
	switch {
	case t.outcome == Failed:
		return Named(t.Kind, t.Name, t.err)
	case t.outcome == Overran:
		err = fmt.Errorf("%s %q did not finish within %s: %w", t.Kind, t.Name, ceiling, ErrCeilingExceeded)
	case t.outcome == Interrupted && (t.Kind == Hook || t.detail != ""):
		err = fmt.Errorf("%s %q was interrupted", t.Kind, t.Name)
	default:
		return nil
	}
	if t.detail != "" {
		err = fmt.Errorf("%w: %s", err, t.detail)
	}
	if t.err != nil && !isCancellation(t.err) {
		err = fmt.Errorf("%w: %w", err, t.err)
	}
	return err
}

// Named puts a participant's name in front of its error. A server's missing file
// stays a PathError, because os.IsNotExist does not look into wrapped errors.
func Named(kind Kind, name string, err error) error {
	if missing, ok := err.(*fs.PathError); ok && kind == Server { //nolint:errorlint // Only an unwrapped one is meant.
		return &fs.PathError{Op: fmt.Sprintf("%s %q: %s", kind, name, missing.Op), Path: missing.Path, Err: missing.Err}
	}
	return fmt.Errorf("%s %q: %w", kind, name, err)
}

// isCancellation reports whether err only repeats that the context has ended.
func isCancellation(err error) bool {
	return slices.Contains([]error{context.Canceled, context.DeadlineExceeded, ErrCeilingExceeded}, err)
}

// log writes what was cut off, and the summary. Failures were logged as they
// happened, and queues log their own losses.
func (r Result) log(log logr.Logger) {
	participants := make([]string, len(r.Tasks))
	for i, t := range r.Tasks {
		participants[i] = fmt.Sprintf("%s %s: %s in %s", t.Kind, t.Name, t.Outcome, t.Duration.Round(time.Millisecond))
		switch {
		case t.Outcome == Overran:
			log.Error(t.Err, "Participant overran the ceiling", "kind", t.Kind, "name", t.Name, "stack", t.stack)
		case t.Outcome == Interrupted && t.Err != nil:
			log.Error(t.Err, "Participant was interrupted", "kind", t.Kind, "name", t.Name)
		}
	}
	queues := make([]string, len(r.Queues))
	for i, q := range r.Queues {
		queues[i] = fmt.Sprintf("%s: %d accepted, %d delivered, %d rejected, %d parked, %d abandoned, %d refused",
			q.Name, q.Accepted, q.Delivered, q.Rejected, q.Parked, q.Abandoned, q.Refused)
	}
	log.Info("Shutdown summary", "clean", r.Err == nil && !r.Abandoned(), "duration", r.Duration.Round(time.Millisecond).String(),
		"ceiling", r.Limits.Ceiling.String(), "participants", participants, "queues", queues)
}
