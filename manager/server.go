package manager

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/lastcall-k8s/lastcall/internal/httpdrain"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// stockServer drains controller-runtime's Server. As under the stock manager, the
// program's own call of Shutdown is no error. A request that is cut is an error,
// because it is lost.
type stockServer struct {
	*httpdrain.Server
	shutdownTimeout *time.Duration
}

// serverSteps returns the steps that drain controller-runtime's server. Like
// that server, they leave TLS to the listener.
func serverSteps(s *crmanager.Server) window.ServerSteps {
	steps := httpdrain.New(s.Server, httpdrain.Options{Listener: s.Listener, Configure: requireServer})
	return &stockServer{Server: steps, shutdownTimeout: s.ShutdownTimeout}
}

func requireServer(srv *http.Server) (*tls.Config, error) {
	if srv == nil {
		return nil, errors.New("its Server field is nil")
	}
	return nil, nil
}

func (s *stockServer) Serve(ctx context.Context) error {
	err := s.Server.Serve(ctx)
	if errors.Is(err, http.ErrServerClosed) {
		<-window.Stopping(ctx)
		return nil
	}
	return err
}

// Drain counts ShutdownTimeout from the end of the drain delay, so that a request
// which arrives during the delay has as long as under the stock manager.
func (s *stockServer) Drain(latest time.Time) error {
	if s.shutdownTimeout == nil {
		return s.Server.Drain(latest)
	}
	cut := make(chan string, 1)
	timer := time.AfterFunc(*s.shutdownTimeout, func() { cut <- s.Cut() })
	err := s.Server.Drain(latest)
	if timer.Stop() {
		return err
	}
	if lost := <-cut; lost != "" {
		return fmt.Errorf("did not finish within its ShutdownTimeout of %s: %s", *s.shutdownTimeout, lost)
	}
	return err
}
