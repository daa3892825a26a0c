package serve

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/report"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// Runnable is a part of a service: a [Server], a flush.Runnable, a queue, or any
// loop. A loop runs until its context ends. Reports call it by its Name method, if
// it has one, and otherwise by its type or function. If it has an OnShutdown method,
// that is called when its Start has returned; see flush.AppShutdown.
type Runnable interface {
	Start(context.Context) error
}

// Options configures [Run]. The zero value is ready.
type Options struct {
	// GracePeriod is the time between SIGTERM and SIGKILL. The smaller of this and
	// LASTCALL_GRACE_PERIOD is used; with neither, 10 s. The ceiling, the time limit
	// of the whole shutdown, lies 1 s below it, or a quarter of it if that is less.
	GracePeriod time.Duration

	// DrainDelay is how long servers keep accepting after the signal, while a load
	// balancer drops this process. The default is LASTCALL_DRAIN_DELAY, else 5 s in a
	// cluster and 0 elsewhere, and at most half the ceiling. A delay that you set is kept
	// if it leaves requests 2 s.
	DrainDelay *time.Duration

	// RunHooksOnFailure treats the failure of a part as the signal. Otherwise a
	// failure lets requests finish and queues deliver, but runs no hook.
	RunHooksOnFailure bool

	// Logger defaults to slog's default logger.
	Logger logr.Logger
}

// Run starts the parts, and stops them all together when ctx ends or one of them
// fails. Their order does not matter. It returns at the ceiling at the latest, and
// the process should then exit. The error names all that failed, overran or was
// abandoned. In a cluster Run also writes the termination report.
//
// A nil part, a port in use or a bad setting is an error before anything serves.
//
// Inside a runnable of a manager or of another Run, it keeps its own limits, but
// leaves the termination report to the outer one, whose logger is its default.
func Run(ctx context.Context, opts Options, parts ...Runnable) error {
	limits, badSettings := budget.FromOptions(opts.GracePeriod, opts.DrainDelay)
	log, writeReport := opts.Logger, report.Report.Write
	if outer := window.From(ctx); outer != nil {
		// The process has one report, and it must not say "finished" before the outer shutdown has.
		log, writeReport = process.FirstLog(log, outer.PlainLog()), func(report.Report, logr.Logger, report.File) {}
	}
	var w *window.Window
	w = window.New(window.Config{
		Budget: limits, Log: func() logr.Logger { return process.FirstLog(log) }, Values: ctx, RunHooksOnFailure: opts.RunHooksOnFailure,
		OnPhase: func(phase window.Phase) {
			if phase == window.Draining {
				writeReport(report.Stopping(w.Limits()), w.Log(), report.File{})
			}
		},
		OnResult: func(result window.Result) { writeReport(report.Of(result), w.Log(), report.File{}) },
	})
	s, badParts := assemble(w, parts)
	defer s.closeServers()
	startErr := errors.Join(badSettings, badParts)
	if startErr == nil {
		startErr = s.listen()
	}

	// A failed start goes through the window too, so that queues deliver the alert about it.
	if startErr != nil {
		w.Abort(startErr)
	}
	return w.Run(ctx, func() {
		if startErr == nil {
			s.start(w)
		}
	}).Err
}

// service is what [Run] was given.
type service struct {
	tasks []window.Task
	parts []*window.Part // Only lastcall's own types have one.
}

// assemble registers the hooks and queues, and returns every problem that it finds.
func assemble(w *window.Window, runnables []Runnable) (service, error) {
	var s service
	var errs []error
	seen := map[*window.Part]bool{}
	for i, given := range runnables {
		r, isBackend := window.Unwrap(given)
		if guard.IsNil(r) {
			errs = append(errs, fmt.Errorf("part %d of %d is nil", i+1, len(runnables)))
			continue
		}
		if part := window.PartOf(r); seen[part] {
			continue
		} else if part != nil {
			seen[part] = true
			s.parts = append(s.parts, part)
			errs = append(errs, w.Join(part))
		}
		task := w.TaskFor(r)
		task.Backend = isBackend
		s.tasks = append(s.tasks, task)
	}
	return s, errors.Join(errs...)
}

// listen binds every port before any server serves.
func (s service) listen() error {
	for _, part := range s.parts {
		if err := part.Listen(); err != nil {
			return window.Named(window.Server, part.Name, err)
		}
	}
	return nil
}

func (s service) start(w *window.Window) {
	w.Go(w.UntilSignal(), s.tasks...)
	w.LogLimits()
	w.NameUnprotectedPorts(func() []int { return nil })
}

func (s service) closeServers() {
	for _, part := range s.parts {
		part.CloseIfNeverStarted()
	}
}
