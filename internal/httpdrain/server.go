package httpdrain

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// Options say how a [Server] differs from a plain call of [http.Server.Serve].
type Options struct {
	// Listener is closed by Close. If it is nil, the server's Addr is bound.
	Listener net.Listener
	// Configure, if set, is called first by Listen, and may change the server. It
	// returns the TLS configuration, or nil for plain HTTP.
	Configure func(*http.Server) (*tls.Config, error)
	// Routes names the requests that are cut. The default is the server's handler,
	// if that is a ServeMux.
	Routes *http.ServeMux
	// NoShutdownHooks promises that nobody has called RegisterOnShutdown, so that
	// no stream is waiting for Shutdown.
	NoShutdownHooks bool
}

// Server is an [http.Server] as the steps of a [window.ServerSteps].
type Server struct {
	http *http.Server
	opts Options

	// Listen sets these.
	listener *listener
	handoff  *handoff
	hooks    *hooks
	tls      *tls.Config        // nil for plain HTTP
	leave    func() (last bool) // It says that this Server has no more use for the http.Server.

	serving     atomic.Pointer[contexts] // nil until Serve
	conns       *connSet
	lastRequest atomic.Pointer[time.Time] // nil until a handler returns after the signal

	acceptEnded chan struct{}
	closeOnce   sync.Once
	closed      chan struct{}
}

var _ window.ServerSteps = (*Server)(nil)

// New returns the steps of srv, which Listen changes to call this package.
func New(srv *http.Server, opts Options) *Server {
	s := &Server{
		http: srv, opts: opts, conns: newConnSet(),
		acceptEnded: make(chan struct{}), closed: make(chan struct{}),
	}
	if !guard.IsNil(opts.Listener) {
		s.listener = &listener{Listener: opts.Listener}
	}
	return s
}

// Listen implements [window.ServerSteps].
func (s *Server) Listen() (_ net.Addr, err error) {
	defaultAddr := ":http"
	if s.opts.Configure != nil {
		if s.tls, err = s.opts.Configure(s.http); err != nil {
			return nil, err
		}
	}
	if s.tls != nil {
		defaultAddr = ":https"
	}
	if s.listener == nil {
		bound, err := net.Listen("tcp", cmp.Or(s.http.Addr, defaultAddr))
		if err != nil {
			return nil, err
		}
		s.listener = &listener{Listener: bound}
	}
	s.hooks, s.handoff = installHooks(s.http), newHandoff(s.listener)
	s.hooks.users.Add(1)
	s.leave = sync.OnceValue(func() bool { return s.hooks.users.Add(-1) == 0 })
	return s.listener.Addr(), nil
}

// Serve implements [window.ServerSteps]. If the program calls Shutdown or Close on
// its http.Server before the signal, the error matches [http.ErrServerClosed].
func (s *Server) Serve(ctx context.Context) error {
	s.serving.Store(newContexts(ctx, s.hooks.userBaseContext(s.listener.Listener), s.http))
	served := make(chan error, 1)
	go func() { served <- s.http.Serve(s.handoff) }()

	err := s.acceptAll()
	close(s.acceptEnded)
	if s.listener.stopped.Load() {
		return nil
	}
	if isClosed(s.handoff.closed) {
		err = <-served
	}
	if errors.Is(err, http.ErrServerClosed) {
		return s.stoppedByProgram(ctx)
	}
	return fmt.Errorf("accepting on %v: %w", s.listener.Addr(), err)
}

// signalLag is how much earlier than the window a program's own handler may hear
// of the same signal.
const signalLag = 100 * time.Millisecond

func (s *Server) stoppedByProgram(ctx context.Context) error {
	select {
	case <-window.Stopping(ctx):
	case <-s.closed:
	case <-time.After(signalLag):
		if !window.IsStopping(ctx) {
			return fmt.Errorf("the program called Shutdown or Close on it: %w", http.ErrServerClosed)
		}
	}
	s.log().Info("The program stopped this server itself, which can break requests; remove its call of Shutdown or Close")
	return nil
}

// Drain implements [window.ServerSteps].
func (s *Server) Drain(latest time.Time) error {
	s.listener.stop()
	select {
	case <-s.acceptEnded:
	case <-s.closed:
		return nil
	}
	s.serving.Load().toldToStop.Store(true)
	times := drainTimes{time.Now(), latest}
	for _, c := range s.conns.all() {
		c.startEnding(times)
	}
	s.awaitLull(latest)
	if s.conns.await(s.conns.noneHolds, s.closed) {
		s.shutDown()
		s.conns.await(s.conns.empty, s.closed)
	}
	return nil
}

// Cut is Close for a limit of the program's own. It describes the requests that
// it broke. A connection that Shutdown would not have waited for is only logged.
func (s *Server) Cut() (lost string) {
	defer s.Close()
	for _, c := range s.conns.all() {
		c.mu.Lock()
		forgiven := !c.hasHandler() && (c.state == arriving || c.state == hijacked || c.state == lingering)
		c.mu.Unlock()
		if forgiven {
			c.abandon()
		}
	}
	return s.InFlight()
}

// shutDown calls Shutdown without waiting for it. That sends GOAWAY on HTTP/2
// connections, and starts the functions given to RegisterOnShutdown.
func (s *Server) shutDown() {
	if isClosed(s.handoff.closed) { // The program has called it, and those functions must not run twice.
		return
	}
	if !s.leave() { // It would also stop the other listeners.
		return
	}
	for _, c := range s.conns.all() {
		c.expectGoAway()
	}
	ended, end := context.WithCancel(context.Background())
	end()
	_ = s.http.Shutdown(ended) // The error only says that it did not wait.
}

// Close implements [window.ServerSteps]. It may be called more than once.
func (s *Server) Close() {
	s.closeOnce.Do(func() {
		close(s.closed)
		if s.listener != nil {
			s.listener.stopped.Store(true)
			s.listener.Close()
		}
		if s.handoff != nil {
			s.handoff.Close()
			s.leave()
		}
		// This comes first, since closing a connection cancels its request without a cause.
		if ctxs := s.serving.Load(); ctxs != nil {
			ctxs.cancelRequests()
		}
		for _, c := range s.conns.all() {
			c.drop()
		}
	})
}

// LastRequest returns when a handler last returned, or the zero time if none has
// since the signal.
func (s *Server) LastRequest() time.Time { return *cmp.Or(s.lastRequest.Load(), &time.Time{}) }

// Started reports whether Serve has been called.
func (s *Server) Started() bool { return s.serving.Load() != nil }

// Accepting reports whether the server takes new connections.
func (s *Server) Accepting() bool { return s.Started() && !s.listener.closed.Load() }

// Ready reports whether the server has started, and is not on its way out.
func (s *Server) Ready() bool { return s.Started() && !s.stopping() }

func (s *Server) stopping() bool {
	return s.serving.Load().isStopping()
}

// isCut reports whether the time for requests has run out.
func (s *Server) isCut() bool { return s.serving.Load().given.Err() != nil || isClosed(s.closed) }

func (s *Server) log() logr.Logger { return s.serving.Load().log }

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
