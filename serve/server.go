package serve

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// member lets a manager, and [Run], find the server's steps.
type member = window.Member

// Server is a server whose shutdown is lastcall's. [HTTP], [GRPC] and [Custom] make one.
type Server struct{ member }

// newServer returns a server that takes the given steps. If err is not nil, the
// server does not start, and only its Close is called.
func newServer(name string, steps window.ServerSteps, err error) *Server {
	if name = strings.TrimSpace(name); name == "" {
		err = errors.Join(errors.New("the name is empty"), err)
	}
	part := &window.Part{Name: name, Server: steps}
	if err != nil {
		part.Err = fmt.Errorf("server %q: %w", name, err)
	}
	return &Server{window.NewMember(part)}
}

// Start serves until ctx ends, and then drains. It may be called once, and closes
// the listener.
//
// Under lastcall's manager or [Run], the server is part of their shutdown. Anywhere
// else it has a shutdown of its own, within the limits that LASTCALL_GRACE_PERIOD
// and LASTCALL_DRAIN_DELAY give.
func (s *Server) Start(ctx context.Context) error { return window.PartOf(s).Start(ctx) }

// NeedLeaderElection returns false: every replica serves.
func (*Server) NeedLeaderElection() bool { return false }
