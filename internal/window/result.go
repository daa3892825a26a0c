package window

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/process"
)

// Outcome is how a participant ended.
type Outcome string

// The outcomes.
const (
	Finished    Outcome = "finished"
	Failed      Outcome = "failed"
	Overran     Outcome = "overran"
	Interrupted Outcome = "interrupted" // It was stopped before it was done, and that is no overrun.
	Skipped     Outcome = "skipped"     // It is a hook, and there was no signal, or its runnable never started.
)

// Result is the account of a window.
type Result struct {
	Limits      budget.Limits
	Duration    time.Duration
	Tasks       []TaskResult
	Queues      []QueueResult
	Unprotected []Unprotected
	// Failure says that Err has the error of a failure, and not only of an overrun or a loss.
	Failure bool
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
	excused  bool // Err is not part of the result's.
}

// QueueResult is the account of a queue.
type QueueResult struct {
	Name string
	process.Counts
	Err error
}

// Unprotected is something that the shutdown has not waited for.
type Unprotected struct {
	Kind  Kind
	Name  string
	Count int
	file  string
}

func (w *Window) result(records []record, queues []QueueResult) Result {
	now := w.clock.read()
	r := Result{Limits: now.limits, Duration: now.elapsed(), Queues: queues, Unprotected: w.undeclaredAtExit(records)}
	if ports := w.unprotectedPorts.Load(); ports != nil {
		r.Unprotected = append(r.Unprotected, *ports...)
	}
	w.mu.Lock()
	defer w.mu.Unlock()

	errs := slices.Clone(w.failures)
	r.Failure = len(errs) > 0
	for _, t := range records {
		task := TaskResult{Kind: t.Kind, Name: t.Name, Outcome: t.outcome, Duration: t.duration, Detail: t.detail, Err: t.blame()}
		if t.outcome == Overran {
			task.stack = w.stackOf(t)
		}
		switch i := slices.IndexFunc(errs[:len(w.failures)], isError(t.err)); {
		case t.excused || task.Err == nil:
			task.excused = true
		case t.outcome == Failed && i >= 0: // The failure that opened the window is given once, with its name.
			errs[i] = task.Err
		default:
			errs, r.Failure = append(errs, task.Err), r.Failure || t.outcome == Failed
		}
		r.Tasks = append(r.Tasks, task)
	}
	if !w.hooks.launched {
		for _, hook := range w.hooks.tasks() {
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
	if errors.Is(r.Err, ErrCeilingExceeded) && r.Has(Overran) && r.Limits.Source == "default" {
		r.Err = fmt.Errorf("%w (the grace period is not known, so %s was a guess: set %s or the GracePeriod option)",
			r.Err, r.Limits.Grace, budget.GracePeriodVar)
	}
	return r
}

// Has reports whether a participant has the outcome.
func (r Result) Has(outcome Outcome) bool {
	return slices.ContainsFunc(r.Tasks, func(t TaskResult) bool { return t.Outcome == outcome })
}

// Abandoned reports whether a queue abandoned messages. That is not always an error.
func (r Result) Abandoned() bool {
	return slices.ContainsFunc(r.Queues, func(q QueueResult) bool { return q.Abandoned > 0 })
}

// clean reports whether nothing is known to have failed or been lost. A port that is
// not protected is no such thing: it may have had no requests.
func (r Result) clean() bool {
	return r.Err == nil && !r.Has(Failed) && !r.Has(Overran) &&
		!slices.ContainsFunc(r.Queues, func(q QueueResult) bool { return q.Lost() > 0 }) &&
		!slices.ContainsFunc(r.Unprotected, func(u Unprotected) bool { return u.Kind == Goroutine })
}

// blame returns the error, if any, that names the task.
func (t record) blame() error {
	var err error
	switch {
	case t.outcome == Failed || t.excused && t.err != nil:
		return Named(t.Kind, t.Name, t.err)
	case t.outcome == Overran:
		err = fmt.Errorf("%s %q did not finish within %s: %w", t.Kind, t.Name, t.limit.Round(time.Millisecond), ErrCeilingExceeded)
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
		case t.Outcome == Interrupted && !t.excused:
			log.Error(t.Err, "Participant was interrupted", "kind", t.Kind, "name", t.Name)
		}
	}
	for _, u := range r.Unprotected {
		if u.Kind == Goroutine {
			log.Info("Goroutines are still running, and will be lost at the exit", "name", u.Name, "count", u.Count, "file", u.file,
				"hint", "end it with its context, start it from main, or use flush.Go")
		}
	}
	queues := make([]string, len(r.Queues))
	for i, q := range r.Queues {
		queues[i] = fmt.Sprintf("%s: %d accepted, %d delivered, %d rejected, %d parked, %d abandoned, %d refused",
			q.Name, q.Accepted, q.Delivered, q.Rejected, q.Parked, q.Abandoned, q.Refused)
	}
	log.Info("Shutdown summary", "clean", r.clean(), "duration", r.Duration.Round(time.Millisecond).String(),
		"ceiling", r.Limits.Ceiling.String(), "participants", participants, "queues", queues)
}
