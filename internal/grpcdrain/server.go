// Package grpcdrain stops a gRPC server, and keeps a stalled client from holding
// that up.
//
// GracefulStop sends no GOAWAY while any connection is in its handshake, and then
// waits for every client to leave. gRPC does not tell which connections have a
// running call. Wrapping them would hide their types from gRPC, which sets socket
// options through them, and from the program's credentials. So each connection
// gets a pprof label, which gRPC's goroutines for it inherit, and a goroutine
// profile shows what they are doing. Only a slow stop takes one.
package grpcdrain

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// GRPC is what is needed of a *grpc.Server.
type GRPC interface {
	Serve(net.Listener) error
	GracefulStop()
	Stop()
}

// Server is a gRPC server as the steps of a [window.ServerSteps].
type Server struct {
	grpc     GRPC
	listener net.Listener
	conns    connTable
	serving  chan context.Context // It passes Serve's context on to Drain.

	draining        atomic.Bool // It is true while GracefulStop runs.
	drained, closed chan struct{}
}

var _ window.ServerSteps = (*Server)(nil)

// New returns the steps that serve srv on l.
func New(srv GRPC, l net.Listener) *Server {
	return &Server{
		grpc: srv, listener: l,
		serving: make(chan context.Context, 1), drained: make(chan struct{}), closed: make(chan struct{}),
	}
}

// Listen implements [window.ServerSteps].
func (s *Server) Listen() (net.Addr, error) { return s.listener.Addr(), nil }

// Serve implements [window.ServerSteps].
func (s *Server) Serve(ctx context.Context) error {
	window.AdoptRequests(ctx)
	s.serving <- ctx
	return s.grpc.Serve(labellingListener{s.listener, ctx, &s.conns})
}

// Drain implements [window.ServerSteps].
func (s *Server) Drain(latest time.Time) error {
	s.draining.Store(true)
	go func() {
		s.grpc.GracefulStop()
		s.draining.Store(false)
		close(s.drained)
	}()
	go s.closeStalled(<-s.serving, latest) // A profile can be slow, and the cut must not wait for it.
	select {
	case <-s.drained:
	case <-s.closed:
	}
	return nil
}

// Close implements [window.ServerSteps].
func (s *Server) Close() {
	close(s.closed)
	s.listener.Close()
	select {
	case <-s.drained:
	default:
		go s.grpc.Stop() // It can wait for a handler that ignores its context.
	}
}

// InFlight implements [window.ServerSteps].
func (s *Server) InFlight() string {
	if s.draining.Load() {
		return "gRPC calls or streams were cut"
	}
	return ""
}
