package window

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
)

var (
	// ErrCeilingExceeded is the cause of every cancellation at the ceiling.
	ErrCeilingExceeded = errors.New("shutdown ceiling exceeded")

	// ErrShuttingDown is the cause of the cancellation at the signal.
	ErrShuttingDown error = shuttingDownError{}
)

// shuttingDownError is also context.Canceled, because net/http and others
// return a context's cause where their callers look for that.
type shuttingDownError struct{}

func (shuttingDownError) Error() string        { return "shutting down: " + context.Canceled.Error() }
func (shuttingDownError) Is(target error) bool { return target == context.Canceled }

// Phase is how far a window has come.
type Phase string

// The phases, in order.
const (
	Running  Phase = "running"
	Draining Phase = "draining" // servers, runnables and hooks are ending
	Flushing Phase = "flushing" // queues deliver the rest
	Stopped  Phase = "stopped"
)

// Config configures a [Window].
type Config struct {
	Budget Budget
	Log    logr.Logger
	// Values gives its values, not its cancellation, to the window's contexts.
	Values context.Context
	// OnPhase, if set, is called by Run and must not block.
	OnPhase func(Phase)
}

// Window is one shutdown.
type Window struct {
	log     logr.Logger
	onPhase func(Phase)

	work, live, support          context.Context
	endWork, endLive, endSupport context.CancelCauseFunc

	delayOver, serversDrained, drained, quiet, cachesDue, idle, stacksTaken event

	signal atomic.Pointer[context.Context] // set by Run

	mu       sync.Mutex
	budget   Budget
	openedAt time.Time
	failures []error // what Fail, FailAsSignal and Abort were given
	abortAt  time.Time
	timers   []*time.Timer
	parts    map[*Part]bool
	hooks    []*task
	hookCtx  context.Context // nil until the hooks have started
	endHooks context.CancelCauseFunc
	tasks    []*task
	running  map[Kind]int
	stacks   map[string]string // by task label
	ended    bool

	shared // guarded by process
}

// New returns a window that has not opened.
func New(cfg Config) *Window {
	w := &Window{
		log: cfg.Log, onPhase: cfg.OnPhase, budget: cfg.Budget,
		delayOver: newEvent(), serversDrained: newEvent(), drained: newEvent(),
		quiet: newEvent(), cachesDue: newEvent(), idle: newEvent(), stacksTaken: newEvent(),
		parts: map[*Part]bool{}, running: map[Kind]int{},
	}
	values := context.WithValue(context.WithoutCancel(cfg.Values), windowKey{}, w)
	w.work, w.endWork = context.WithCancelCause(values)
	w.live, w.endLive = context.WithCancelCause(values)
	w.support, w.endSupport = context.WithCancelCause(values)
	return w
}

// Work is the context of runnables. It ends when the window opens, with
// [ErrShuttingDown] or the failure as its cause.
func (w *Window) Work() context.Context { return w.work }

// Live is the context of requests. It ends at the ceiling, at an abort, and
// when Run returns.
func (w *Window) Live() context.Context { return w.live }

// Support is the context of caches. It ends after the queues have closed.
func (w *Window) Support() context.Context { return w.support }

// CachesDue is the [Task.Due] of caches. It is closed when Support ends, if that
// leaves them time to stop.
func (w *Window) CachesDue() <-chan struct{} { return w.cachesDue.ch }

// Stopping is closed when the window opens.
func (w *Window) Stopping() <-chan struct{} { return w.work.Done() }

// IsStopping reports whether the window has opened. Unlike [Window.Stopping] it
// does not lag the signal by a goroutine's wake-up.
func (w *Window) IsStopping() bool { return w.work.Err() != nil || w.Signalled() }

// DelayOver is closed when servers should stop accepting.
func (w *Window) DelayOver() <-chan struct{} { return w.delayOver.ch }

// Log is the window's logger.
func (w *Window) Log() logr.Logger { return w.log }

// Limits returns the limits in force.
func (w *Window) Limits() Limits {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.budget.Limits()
}

// OpenedAt returns when the window opened, or zero.
func (w *Window) OpenedAt() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.openedAt
}

// Revise changes the budget. An open window takes the change only if that does
// not lengthen it.
func (w *Window) Revise(change func(*Budget)) {
	w.mu.Lock()
	budget := w.budget
	change(&budget)
	switch {
	case w.openedAt.IsZero():
		w.budget = budget
	case w.live.Err() == nil && budget.Limits().Ceiling <= w.budget.Limits().Ceiling:
		w.budget = budget
		w.schedule()
	}
	w.mu.Unlock()
	w.hurryQueues()
}

// Signalled reports whether the context given to Run has ended.
func (w *Window) Signalled() bool {
	signal := w.signal.Load()
	return signal != nil && (*signal).Err() != nil
}

// event is a channel that may be closed more than once.
type event struct {
	ch   chan struct{}
	fire func()
}

func newEvent() event {
	ch := make(chan struct{})
	return event{ch, sync.OnceFunc(func() { close(ch) })}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
