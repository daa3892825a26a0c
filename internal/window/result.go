package window

import (
	"context"
	"errors"
	"fmt"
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
	Interrupted Outcome = "interrupted" // by an abort
	Skipped     Outcome = "skipped"     // a hook, without a signal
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

func (w *Window) anyOverran() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.tasks, func(t *task) bool { return t.outcome == Overran })
}

func (w *Window) result(queues []QueueResult) Result {
	r := Result{Limits: w.budget.Limits(), Duration: time.Since(w.openedAt), Queues: queues}
	errs := slices.Clone(w.failures)
	for _, t := range w.tasks {
		if t.outcome == "" || t.outcome == Finished && t.Unlisted {
			continue
		}
		err := t.blame(r.Limits.Ceiling)
		r.Tasks = append(r.Tasks, TaskResult{t.Kind, t.Name, t.outcome, t.duration, t.detail, err, w.stacks[t.label]})
		if err == nil {
			continue
		}
		// The failure that opened the window is given once, with its name.
		if i := slices.IndexFunc(errs, isError(t.err)); t.outcome == Failed && i >= 0 && i < len(w.failures) {
			errs[i] = err
		} else {
			errs = append(errs, err)
		}
	}
	if w.hookCtx == nil {
		for _, hook := range w.hooks {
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
	return r
}

// blame returns the error, if any, that names the task.
func (t *task) blame(ceiling time.Duration) error {
	var err error
	switch {
	case t.outcome == Failed:
		return fmt.Errorf("%s %q: %w", t.Kind, t.Name, t.err)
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
	log.Info("Shutdown summary", "clean", r.Err == nil, "duration", r.Duration.Round(time.Millisecond).String(),
		"ceiling", r.Limits.Ceiling.String(), "participants", participants, "queues", queues)
}
