package window

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/process"
)

// ServerSteps is a server as a series of steps. The window calls them in the order
// below. It alone knows the drain delay, the ceiling and what a failure leads to.
type ServerSteps interface {
	// Listen binds, and returns the address, or nil if that is not known. Its error
	// is a failed start.
	Listen() (net.Addr, error)
	// Serve accepts connections, and returns nil once Drain, Close or the server's
	// owner has stopped that. An error is a failure, unless the server's
	// turn to stop has come. The remaining steps are called in any case.
	//
	// Requests get their values from ctx, which [Stopping] and [IsStopping]
	// understand, and which carries the logger. It ends just before Close.
	Serve(ctx context.Context) error
	// Drain stops accepting, and returns when the work in flight has ended, or
	// promptly after Close. No connection that has no request is waited for
	// beyond latest. Serve runs in another goroutine, and may not have begun.
	// An error names work that the server cut by a limit of its own.
	Drain(latest time.Time) error
	// Close cuts whatever is left, and frees the port. It must not block. It is
	// called once, also if Listen failed or was never called.
	Close()

	// InFlight describes the work that Close would break, or is empty. It is
	// called with the roster's lock held, and must be quick.
	InFlight() string
}

// serverProgress makes sure that each of a server's steps is taken only once.
type serverProgress struct {
	started       atomic.Bool
	listen, close sync.Once
	addr          net.Addr
	listenErr     error
	releasePort   atomic.Pointer[func()]
}

// Listen binds the part's server, if it has one. Later calls return the same result.
func (p *Part) Listen() error {
	s := &p.progress
	s.listen.Do(func() {
		if p.Server != nil {
			s.releasePort.Store(new(process.ProtectPort(func() net.Addr {
				s.addr, s.listenErr = p.Server.Listen()
				return s.addr
			})))
		}
	})
	return s.listenErr
}

func (p *Part) failedToListen(err error) bool {
	p.progress.listen.Do(func() {}) // The owner's Start may have failed before it listened.
	return p.progress.listenErr != nil && errors.Is(err, p.progress.listenErr)
}

// CloseIfNeverStarted frees the port of a server whose Start has not been called.
// Any other closes itself, and may be stuck in that.
func (p *Part) CloseIfNeverStarted() {
	if !p.progress.started.Load() {
		p.closeServer()
	}
}

// closeServer closes the part's server, if it has one.
func (p *Part) closeServer() {
	if p.Server != nil {
		p.progress.close.Do(func() {
			p.Server.Close()
			if release := p.progress.releasePort.Load(); release != nil {
				(*release)()
			}
		})
	}
}

// runServer takes a server through its steps. ctx ends when the window opens, or
// before that if whoever started the server stops it alone.
func (w *Window) runServer(ctx context.Context, p *Part) error {
	defer p.closeServer()
	if err := p.Listen(); err != nil {
		return err
	}
	w.noteServer()
	from := originOf(ctx)
	if host := from.task; host == nil || host.part != p {
		// The server runs inside another task, perhaps beside others, so it needs a record of its own.
		task := Task{Kind: Server, Name: p.Name, Backend: from.stage() == backends, part: p, group: from.group}
		from.task = w.newRecord(task, task.stage())
		from.label = from.task.label
		defer w.roster.leave(from.task.stage)
		defer func() { w.roster.settle(from.task, Finished, nil, w.clock.read()) }()
	}

	stopping, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(w.UntilSignal(), stop)()
	from.server = stopping
	log := process.FirstLog(p.Log, w.PlainLog()).WithValues("server", p.Name)
	requests, cut := context.WithCancelCause(withOrigin(logr.NewContext(Outliving(ctx, from.untilCut()), log), from))
	defer cut(ErrShuttingDown)
	context.AfterFunc(requests, p.closeServer)

	log = guard.LogOf(requests)
	log.Info("Serving", "address", fmt.Sprint(cmp.Or[any](p.progress.addr, "unknown")))
	var toldToStop atomic.Bool
	go func() {
		labelled := process.Label(requests, from.task.label, "")
		guard.Run(func() error { return p.Server.Serve(labelled) }, func(err error) {
			defer stop()
			switch {
			case err == nil || requests.Err() != nil:
			case IsStopping(requests) && outcomeOfStop(err, nil) != Failed:
			case guard.PanicStack(err) == nil && (toldToStop.Load() || w.mayLoseItsPort(from.task)):
				log.Info("Server's error counts as a normal stop", "error", err.Error())
			default:
				w.serverFailed(from.task, err)
			}
		})
	}()

	<-stopping.Done()
	if w.noticeSignal(); !w.opened.happened() {
		toldToStop.Store(true)
		return drainAlone(p, w.Limits().Ceiling, cut, log)
	}
	w.awaitEndOfAccepting(requests, from.task)
	toldToStop.Store(true)
	return p.Server.Drain(w.silentClientsUntil(from.task.stage.turn()))
}

// mayLoseItsPort reports whether an error from Serve can be the work of another server.
// Those that share a port, as through cmux, close it for each other after the drain delay.
// But a backend that has no listener of ours can fail in any way while it is still needed.
func (w *Window) mayLoseItsPort(t *record) bool {
	return w.delayElapsed.happened() && (t.stage != backends || t.part.progress.addr != nil)
}

// awaitEndOfAccepting returns when it is a server's turn to stop, or ctx has ended.
func (w *Window) awaitEndOfAccepting(ctx context.Context, t *record) {
	gates := []<-chan struct{}{w.delayElapsed.ch}
	if t.AfterRunnables {
		gates = append(gates, w.runnablesEnded.ch)
	}
	if t.stage == backends {
		gates = append(gates, w.untilBackendsStop.Done())
	}
	for _, gate := range gates {
		select {
		case <-gate:
		case <-ctx.Done():
		}
	}
}

// ForeignServer turns task into a server that gets the drain delay, although it stops
// accepting as soon as its context ends.
func ForeignServer(task Task) Task {
	start := task.Run
	task.Kind = Server
	task.Run = func(ctx context.Context) error {
		from := originOf(ctx)
		accepting := newScope(Outliving(ctx, from.untilCut()))
		defer accepting.end(nil)
		go func() {
			guard.Detach()
			from.window.awaitEndOfAccepting(accepting, from.task)
			accepting.end(cmp.Or(context.Cause(from.window.untilSignal), ErrShuttingDown))
		}()
		return start(accepting.Context)
	}
	return task
}

// serverFailed opens the window. The server's task goes on, to finish its requests.
func (w *Window) serverFailed(t *record, err error) {
	w.logFailure(Server, t.Name, err)
	w.roster.update(func() { t.err = err })
	w.Fail(Named(Server, t.Name, err))
}

// silentClientsUntil returns how long a server may wait in case a client has more to
// say. That must never become an overrun. A hook can still ask for the reserve, so the
// reserve is left out, unless that leaves less than a second.
func (w *Window) silentClientsUntil(turn budget.Turn) time.Time {
	now := w.clock.read()
	early := beforeCut(now.limits.Ceiling - now.limits.Reserve)
	return now.openedAt.Add(min(max(early, now.elapsed()+time.Second), beforeCut(now.limits.Cut[turn])))
}

func beforeCut(cut time.Duration) time.Duration { return cut - min(cut/10, time.Second) }

// drainAlone drains a server whose window has not opened, and so will not cut it.
func drainAlone(p *Part, ceiling time.Duration, cut context.CancelCauseFunc, log logr.Logger) error {
	overran := make(chan error, 1)
	timer := time.AfterFunc(ceiling, func() {
		t := record{Task: Task{Kind: Server, Name: p.Name}, outcome: Overran, limit: ceiling, detail: p.Server.InFlight()}
		overran <- t.blame()
		cut(ErrCeilingExceeded)
	})
	err := p.Server.Drain(time.Now().Add(beforeCut(ceiling)))
	if timer.Stop() {
		return err
	}
	err = <-overran
	log.Error(err, "Server overran the ceiling")
	return err
}
