package serve

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// GRPCServer is what [GRPC] needs of a *grpc.Server.
type GRPCServer interface {
	Serve(net.Listener) error
	GracefulStop()
	Stop()
}

// GRPC serves srv on l. The server goes on serving through the drain delay, and
// then stops gracefully. At the ceiling it is cut, and reported under the name.
//
// A graceful stop waits for every stream, so an endless one must return when
// [Stopping] is closed. A blank name, or a nil srv or l, is an error from Add, Run
// or Start.
//
// gRPC cannot be given a base context. So while the server runs, [Stopping] and
// flush.Go take a context for a call's if it can be cancelled and did not come
// from lastcall.
func GRPC(name string, srv GRPCServer, l net.Listener) *Server {
	switch {
	case window.IsNil(srv):
		return newServer(name, nil, errors.New("the gRPC server is nil"))
	case window.IsNil(l):
		return newServer(name, nil, errors.New("the listener is nil, and a gRPC server has no address of its own"))
	}
	return newServer(name, &grpcSteps{server: srv, listener: l, drained: make(chan struct{}), closed: make(chan struct{})}, nil)
}

// grpcSteps implements [window.ServerSteps].
type grpcSteps struct {
	server          GRPCServer
	listener        net.Listener
	draining        atomic.Bool // It is true while GracefulStop runs.
	drained, closed chan struct{}
}

func (g *grpcSteps) Listen() (net.Addr, error) { return g.listener.Addr(), nil }

func (g *grpcSteps) Serve(ctx context.Context) error {
	window.AdoptRequests(ctx)
	return g.server.Serve(g.listener)
}

func (g *grpcSteps) Drain(time.Time) error {
	g.draining.Store(true)
	go func() {
		g.server.GracefulStop()
		g.draining.Store(false)
		close(g.drained)
	}()
	select {
	case <-g.drained:
	case <-g.closed:
	}
	return nil
}

func (g *grpcSteps) Close() {
	close(g.closed)
	g.listener.Close()
	select {
	case <-g.drained:
	default:
		go g.server.Stop() // It can wait for a handler that ignores its context.
	}
}

func (g *grpcSteps) InFlight() string {
	if g.draining.Load() {
		return "gRPC calls or streams were cut"
	}
	return ""
}
