package window

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/process"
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
	Budget budget.Budget
	// Log is asked for each line. The default is slog's default logger.
	Log func() logr.Logger
	// Values gives its values, not its cancellation, to the window's contexts.
	Values context.Context
	// RunHooksOnFailure makes a failure after the start count as the signal.
	RunHooksOnFailure bool
	// Started, if set, is closed when the start is complete. A failure before that
	// is a failed start.
	Started <-chan struct{}
	// OnPhase and OnResult, if set, are called by Run and must not block.
	OnPhase  func(Phase)
	OnResult func(Result)
}

// Window is one shutdown.
type Window struct {
	cfg Config
	id  string // The labels of its goroutines start with it.
	log *guard.Log

	untilSignal, untilBackendsStop, untilCachesStop, untilExit scope
	// untilCut has, for each stage, the context that ends when the stage is cut.
	untilCut [stageCount]scope
	facts

	clock      *clock
	roster     *roster
	holder     *process.Holder
	census     *process.Census
	limitsLine limitsLine
	signal     atomic.Pointer[context.Context]

	// stacks has, for each turn, the goroutines just before it was cut.
	stacks           [budget.Turns]atomic.Pointer[[]process.Goroutines]
	leftUndeclared   atomic.Bool // The drain has ended without some goroutines.
	unprotectedPorts atomic.Pointer[[]Unprotected]

	mu       sync.Mutex
	state    state
	cause    error   // It is why the window opened.
	failures []error // They are what Fail, FailAsSignal and Abort were given.
	parts    map[*Part]bool
	hooks    hookSet
}

// scope is a context with its end.
type scope struct {
	context.Context
	end context.CancelCauseFunc
}

func newScope(parent context.Context) scope {
	ctx, end := context.WithCancelCause(parent)
	return scope{ctx, end}
}

// facts are the things that become true, once each, during a shutdown.
type facts struct {
	opened             event
	runnablesCancelled event
	delayElapsed       event // It is by the clock, or because the drain delay does not apply.
	runnablesEnded     event // Or the drain is about to be cut, and waits for them no longer.
	requestsDrained    event
	drained            event
	flushed            event
	cachesToldInTime   event
	onlyLeaseIsLeft    event
}

// New returns a window that has not opened.
func New(cfg Config) *Window {
	if cfg.Log == nil {
		cfg.Log = func() logr.Logger { return process.FirstLog() }
	}
	if cfg.Started == nil {
		cfg.Started = closed()
	}
	if cfg.OnPhase == nil {
		cfg.OnPhase = func(Phase) {}
	}
	if cfg.OnResult == nil {
		cfg.OnResult = func(Result) {}
	}
	w := &Window{
		cfg: cfg, id: process.NewID() + "/", log: guard.NewLog(cfg.Log),
		facts: facts{newEvent(), newEvent(), newEvent(), newEvent(), newEvent(), newEvent(), newEvent(), newEvent(), newEvent()},
		clock: newClock(cfg.Budget), parts: map[*Part]bool{}, hooks: newHookSet(),
	}
	w.holder, w.census = process.NewHolder(w), process.NewCensus(w.id)
	w.roster = newRoster(w.census)
	values := withOrigin(context.WithoutCancel(cfg.Values), origin{window: w, label: w.labelPrefix(runnables)})
	w.untilSignal, w.untilBackendsStop, w.untilCachesStop, w.untilExit = newScope(values), newScope(values), newScope(values), newScope(values)
	for s := range w.untilCut {
		w.untilCut[s] = newScope(values)
	}
	return w
}

// UntilSignal is the context of runnables. It ends when the window opens, with
// [ErrShuttingDown] or the failure as its cause.
func (w *Window) UntilSignal() context.Context { return w.untilSignal.Context }

// UntilCeiling is a context that ends at the ceiling, at an abort, and when Run returns.
func (w *Window) UntilCeiling() context.Context { return w.untilCut[lease].Context }

// UntilCachesStop is the context of caches. It ends after the work that uses them.
func (w *Window) UntilCachesStop() context.Context { return w.untilCachesStop.Context }

// UntilExit is a context that ends when Run returns.
func (w *Window) UntilExit() context.Context { return w.untilExit.Context }

// IsStopping reports whether the signal or a failure has come. Unlike the end of
// [Window.UntilSignal] it does not lag the signal by a goroutine's wake-up.
func (w *Window) IsStopping() bool { return w.opened.happened() || w.Signalled() }

// Signalled reports whether the context given to Run has ended.
func (w *Window) Signalled() bool {
	signal := w.signal.Load()
	return signal != nil && (*signal).Err() != nil
}

// SignalID implements [process.Shutdown].
func (w *Window) SignalID() <-chan struct{} { return (*w.signal.Load()).Done() }

// Log is the window's logger. It cannot block.
func (w *Window) Log() logr.Logger { return w.log.Logger() }

// PlainLog is the logger underneath, for the program's own use.
func (w *Window) PlainLog() logr.Logger { return w.cfg.Log() }

// Limits returns the limits in force.
func (w *Window) Limits() budget.Limits { return w.clock.read().limits }

// Revise changes the budget. An open window takes the change only if that does
// not raise the ceiling.
func (w *Window) Revise(change func(*budget.Budget)) {
	if moved := w.clock.revise(change); moved {
		w.holder.SharePlan()
	}
}
