package webhookserver

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// member lets the manager register the state's cleanup as soon as the server is
// added.
type member = window.Member

// Server is a [webhook.Server], and so a runnable, with state of type S.
type Server[S flush.AppShutdown] struct {
	member
	state    S
	endpoint *endpoint
	// registry is never started. Its Register is the only way to
	// controller-runtime's webhook metrics.
	registry webhook.Server
	started  atomic.Bool
}

var _ webhook.Server = (*Server[flush.NoState])(nil)

// New returns a server without state. Bad options are an error from Start, or
// from the manager that it is given to.
func New(opts Options) *Server[flush.NoState] { return NewWithState(opts, flush.NoState{}) }

// NewWithState returns a server that passes state to the handlers given to
// [Server.HandleFunc], and calls its OnShutdown at the signal, beside the drain.
// Nil state is an error, as bad options are.
func NewWithState[S flush.AppShutdown](opts Options, state S) *Server[S] {
	opts.setDefaults()
	e := newEndpoint(opts)

	part := window.StatePart(opts.Name, state)
	part.Log = opts.Logger
	if _, stateless := flush.AppShutdown(state).(flush.NoState); stateless {
		part.Hook = nil
	}
	if err := opts.validate(); err != nil {
		part.Err = fmt.Errorf("server %q: %w", opts.Name, err)
	}
	if !opts.disabled() {
		part.Server = e
	}
	return &Server[S]{
		member:   window.NewMember(part),
		state:    state,
		endpoint: e,
		registry: webhook.NewServer(webhook.Options{Port: opts.Port, WebhookMux: opts.WebhookMux}),
	}
}

// Register serves hook at path, with controller-runtime's webhook metrics. It
// may follow Start. It panics if the path is taken.
func (s *Server[S]) Register(path string, hook http.Handler) { s.registry.Register(path, hook) }

// HandleFunc serves an [http.ServeMux] pattern with a function that receives the
// state, such as the method expression (*App).CreateOrder. It may follow Start.
// It panics if fn is nil, or the pattern is malformed or taken.
func (s *Server[S]) HandleFunc(pattern string, fn func(S, http.ResponseWriter, *http.Request)) {
	if fn == nil {
		panic(fmt.Errorf("webhookserver: the handler for %q is nil", pattern))
	}
	s.WebhookMux().HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { fn(s.state, w, r) })
}

// Options returns what the server was made with, with the defaults filled in.
// Changing the result does not change the server.
func (s *Server[S]) Options() Options {
	opts := s.endpoint.opts
	opts.TLSOpts, opts.HTTPOpts = slices.Clone(opts.TLSOpts), slices.Clone(opts.HTTPOpts)
	return opts
}

// WebhookMux returns the server's router.
func (s *Server[S]) WebhookMux() *http.ServeMux { return s.endpoint.opts.WebhookMux }

// NeedLeaderElection returns false: every replica serves.
func (*Server[S]) NeedLeaderElection() bool { return false }

// Start serves until ctx ends, and then drains. It may be called once.
//
// Under lastcall's manager, the manager runs the state's cleanup and reports.
// Anywhere else Start does both, within the limits that LASTCALL_GRACE_PERIOD
// and LASTCALL_DRAIN_DELAY give. If the ceiling cuts something, the error names
// it and matches [flush.ErrCeilingExceeded].
//
// A disabled server returns at once, unless it has state to clean up.
func (s *Server[S]) Start(ctx context.Context) error {
	part := window.PartOf(s)
	if s.started.Swap(true) {
		return fmt.Errorf("server %q has already been started", part.Name)
	}
	defer s.endpoint.Close() // A disabled server has no steps, and may still have a listener.
	if part.Server == nil && part.Hook == nil {
		return part.Err
	}
	return part.Start(ctx)
}

// Stopping returns, for the context of a request, a channel that is closed at
// the signal, so that a stream or a WebSocket can say goodbye. The context
// itself stays live until the drain is cut. For a request that another kind of
// server received, as in a test with httptest, the channel is never closed.
func Stopping(ctx context.Context) <-chan struct{} {
	return window.Stopping(ctx)
}
