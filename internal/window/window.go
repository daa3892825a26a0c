package window

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
)

// Phase is how far a window has come, as the metrics name it.
type Phase string

// The phases, in order.
const (
	Running  Phase = "running"
	Draining Phase = "draining" // Servers, runnables and hooks are ending.
	Flushing Phase = "flushing" // Queues deliver the rest.
	Stopped  Phase = "stopped"
)

// Config configures a [Window].
type Config struct {
	Budget Budget
	// Log defaults to slog's default logger.
	Log logr.Logger
	// Values gives its values, not its cancellation, to the window's contexts.
	Values context.Context
	// RunHooksOnFailure makes a failure after the start count as the signal.
	RunHooksOnFailure bool
	// Started, if set, is closed when the start is complete. A failure before that
	// is a failed start.
	Started <-chan struct{}
	// OnPhase, if set, is called by Run and must not block.
	OnPhase func(Phase)
}

// Window is one shutdown.
type Window struct {
	log            logr.Logger
	hooksOnFailure bool
	started        <-chan struct{}
	onPhase        func(Phase)

	work, live, support          context.Context
	endWork, endLive, endSupport context.CancelCauseFunc
	facts

	clock      clock
	roster     roster
	stacks     stackDump
	limitsLine limitsLine
	holding    holding // The lock of holders guards it.
	signal     atomic.Pointer[context.Context]

	unprotectedWarning sync.Once

	mu       sync.Mutex
	state    state
	cause    error   // It is why the window opened.
	failures []error // They are what Fail, FailAsSignal and Abort were given.
	parts    map[*Part]bool
	hooks    hookSet
}

// facts are the things that become true, once each, during a shutdown.
type facts struct {
	opened           event
	drainDelayPassed event // It is by the clock, or because the drain delay does not apply.
	delayOver        event // Servers stop accepting.
	requestsDrained  event
	drained          event
	flushed          event
	cachesToldInTime event
	waitingOver      event // The window was cut, and participants have had a moment to notice.
}

// New returns a window that has not opened.
func New(cfg Config) *Window {
	w := &Window{
		log: Logger(cfg.Log), hooksOnFailure: cfg.RunHooksOnFailure, started: cfg.Started, onPhase: cfg.OnPhase,
		facts:  facts{newEvent(), newEvent(), newEvent(), newEvent(), newEvent(), newEvent(), newEvent(), newEvent()},
		clock:  clock{budget: cfg.Budget},
		roster: newRoster(), stacks: stackDump{done: make(chan struct{})},
		holding: newHolding(), parts: map[*Part]bool{},
	}
	if w.started == nil {
		w.started = closed
	}
	if w.onPhase == nil {
		w.onPhase = func(Phase) {}
	}
	values := withOrigin(context.WithoutCancel(cfg.Values), origin{window: w})
	w.work, w.endWork = context.WithCancelCause(values)
	w.live, w.endLive = context.WithCancelCause(values)
	w.support, w.endSupport = context.WithCancelCause(values)
	return w
}

// Logger returns the first of the loggers that is set, or else slog's default.
func Logger(choices ...logr.Logger) logr.Logger {
	for _, log := range choices {
		if log.GetSink() != nil {
			return log
		}
	}
	return logr.FromSlogHandler(slog.Default().Handler())
}

// Work is the context of runnables. It ends when the window opens, with
// [ErrShuttingDown] or the failure as its cause.
func (w *Window) Work() context.Context { return w.work }

// Live is the context of requests. It ends at the ceiling, at an abort, and
// when Run returns.
func (w *Window) Live() context.Context { return w.live }

// Support is the context of caches. It ends after everything else has.
func (w *Window) Support() context.Context { return w.support }

// CachesDue is the [Task.Due] of caches. It is closed when Support ends, if that
// leaves them time to stop.
func (w *Window) CachesDue() <-chan struct{} { return w.cachesToldInTime.ch }

// IsStopping reports whether the signal or a failure has come. Unlike the end of
// [Window.Work] it does not lag the signal by a goroutine's wake-up.
func (w *Window) IsStopping() bool { return w.opened.happened() || w.Signalled() }

// Signalled reports whether the context given to Run has ended.
func (w *Window) Signalled() bool {
	signal := w.signal.Load()
	return signal != nil && (*signal).Err() != nil
}

// DelayOver is closed when servers should stop accepting.
func (w *Window) DelayOver() <-chan struct{} { return w.delayOver.ch }

// Log is the window's logger.
func (w *Window) Log() logr.Logger { return w.log }

// Limits returns the limits in force.
func (w *Window) Limits() Limits { return w.clock.read().limits }

// OpenedAt returns when the window opened, or zero.
func (w *Window) OpenedAt() time.Time { return w.clock.read().openedAt }

// Revise changes the budget. An open window takes the change only if that does
// not lengthen it.
func (w *Window) Revise(change func(*Budget)) {
	w.clock.revise(change)
	process.hurry(w)
}
