package serve

import (
	"errors"
	"net"

	"github.com/lastcall-k8s/lastcall/internal/grpcdrain"
	"github.com/lastcall-k8s/lastcall/internal/guard"
)

// GRPCServer is what [GRPC] needs of a *grpc.Server.
type GRPCServer interface {
	Serve(net.Listener) error
	GracefulStop()
	Stop()
}

// GRPC serves srv on l. The server goes on serving through the drain delay, and
// then stops gracefully. A connection that has no running call and makes no progress
// is closed. Calls that are left when the drain is cut are reported under the name.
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
	case guard.IsNil(srv):
		return newServer(name, nil, errors.New("the gRPC server is nil"))
	case guard.IsNil(l):
		return newServer(name, nil, errors.New("the listener is nil, and a gRPC server has no address of its own"))
	}
	return newServer(name, grpcdrain.New(srv, l), nil)
}
