package manager

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/lastcall-k8s/lastcall/internal/httpdrain"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// stockServer drains controller-runtime's Server. What would not make the stock
// manager's Start fail does not make ours fail either: the end of ShutdownTimeout,
// a connection that Shutdown would not wait for, and the program's own call of Shutdown.
type stockServer struct {
	*httpdrain.Server
	shutdownTimeout *time.Duration
	log             atomic.Pointer[logr.Logger]
}

// serverSteps returns the steps that drain controller-runtime's server. Like
// that server, they leave TLS to the listener.
func serverSteps(s *crmanager.Server) window.Server {
	steps := httpdrain.New(s.Server, httpdrain.Options{Listener: s.Listener, Configure: requireServer, Lenient: true})
	return &stockServer{Server: steps, shutdownTimeout: s.ShutdownTimeout}
}

func requireServer(srv *http.Server) (*tls.Config, error) {
	if srv == nil {
		return nil, errors.New("its Server field is nil")
	}
	return nil, nil
}

func (s *stockServer) Serve(ctx context.Context) error {
	s.log.Store(new(logr.FromContextOrDiscard(ctx)))
	err := s.Server.Serve(ctx)
	if errors.Is(err, http.ErrServerClosed) {
		<-window.Stopping(ctx)
		return nil
	}
	return err
}

// Drain counts ShutdownTimeout from the end of the drain delay, so that a request
// which arrives during the delay has as long as under the stock manager.
func (s *stockServer) Drain(latest time.Time) {
	if s.shutdownTimeout != nil {
		defer time.AfterFunc(*s.shutdownTimeout, s.cut).Stop()
	}
	s.Server.Drain(latest)
}

func (s *stockServer) cut() {
	if inFlight := s.InFlight(); inFlight != "" {
		s.log.Load().Error(errors.New(inFlight), "Server did not finish within its ShutdownTimeout", "timeout", s.shutdownTimeout.String())
	}
	s.Close()
}
