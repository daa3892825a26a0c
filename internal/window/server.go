package window

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
)

// ServerSteps is a server as a series of steps. The window calls them in the order
// below. It alone knows the drain delay, the ceiling and what a failure leads to.
type ServerSteps interface {
	// Listen binds, and returns the address. Its error is a failed start.
	Listen() (net.Addr, error)
	// Serve accepts connections, and returns nil once Drain, Close or the server's
	// owner has stopped that. An error is a failure. The remaining steps are called
	// in any case.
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
}

// Listen binds the part's server, if it has one. Later calls return the same result.
func (p *Part) Listen() error {
	s := &p.progress
	s.listen.Do(func() {
		if p.Server != nil {
			drainedPorts.add(p, func() net.Addr {
				s.addr, s.listenErr = p.Server.Listen()
				return s.addr
			})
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
			drainedPorts.remove(p)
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
	// The server may be running inside a task of another kind.
	w.noteServer()
	w.roster.enter(servers)
	defer w.roster.leave(servers)
	from := originOf(ctx)
	if from.task != nil {
		w.roster.update(func() { from.task.inFlight = p.Server.InFlight })
	}

	stopping, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(w.work, stop)()
	from.server = stopping
	log := Logger(p.Log, w.log).WithValues("server", p.Name)
	requests, cut := context.WithCancelCause(withOrigin(logr.NewContext(outliving(ctx, from.live()), log), from))
	defer cut(ErrShuttingDown)
	context.AfterFunc(requests, p.closeServer)

	log.Info("Serving", "address", fmt.Sprint(p.progress.addr))
	go Guard(func() error { return p.Server.Serve(requests) }, func(err error) {
		defer stop()
		if err != nil && requests.Err() == nil && (!IsStopping(requests) || !onlySaysStopped(err, nil)) {
			w.serverFailed(p, from.task, err)
		}
	})

	<-stopping.Done()
	if w.noticeSignal(); !w.opened.happened() {
		return drainAlone(p, w.Limits().Ceiling, cut, log)
	}
	select {
	case <-w.DelayOver():
	case <-requests.Done():
	}
	now := w.clock.read()
	return p.Server.Drain(now.openedAt.Add(waitForSilentClients(now.limits.Ceiling)))
}

// serverFailed opens the window. The server's task goes on, to finish its requests.
func (w *Window) serverFailed(p *Part, task *record, err error) {
	w.log.Error(err, "Participant failed", append([]any{"kind", Server, "name", p.Name}, PanicStack(err)...)...)
	if task != nil {
		w.roster.update(func() { task.err = err })
	}
	w.Fail(Named(Server, p.Name, err))
}

// waitForSilentClients is less than the ceiling, so that waiting in case a client
// has more to say never becomes an overrun.
func waitForSilentClients(ceiling time.Duration) time.Duration { return ceiling / 10 * 9 }

// drainAlone drains a server whose window has not opened, and so will not cut it.
func drainAlone(p *Part, ceiling time.Duration, cut context.CancelCauseFunc, log logr.Logger) error {
	overran := make(chan error, 1)
	timer := time.AfterFunc(ceiling, func() {
		t := record{Task: Task{Kind: Server, Name: p.Name}, outcome: Overran, detail: p.Server.InFlight()}
		overran <- t.blame(ceiling)
		cut(ErrCeilingExceeded)
	})
	err := p.Server.Drain(time.Now().Add(waitForSilentClients(ceiling)))
	if timer.Stop() {
		return err
	}
	err = <-overran
	log.Error(err, "Server overran the ceiling")
	return err
}
