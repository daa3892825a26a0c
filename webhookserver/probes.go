package webhookserver

import (
	"errors"
	"fmt"
	"net/http"

	"sigs.k8s.io/controller-runtime/pkg/healthz"
)

// StartedChecker returns a check that passes while the server accepts
// connections and has a certificate to offer, and always for a disabled server.
func (s *Server[S]) StartedChecker() healthz.Checker {
	return func(*http.Request) error { return s.endpoint.reachable() }
}

// ReadinessHandler answers 200 while the server serves, and 503 before that and
// from the signal on. It is for a server that runs without a manager's probes.
func (s *Server[S]) ReadinessHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		switch d := s.endpoint.drain.Load(); {
		case d == nil:
			http.Error(w, "not started", http.StatusServiceUnavailable)
		case d.stopping():
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
		default:
			answerOK(w, nil)
		}
	})
}

// LivenessHandler answers 200, during the drain too: a server that is draining
// must not be restarted.
func (*Server[S]) LivenessHandler() http.Handler { return http.HandlerFunc(answerOK) }

func answerOK(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }

func (e *endpoint) reachable() error {
	switch {
	case e.opts.disabled():
		return nil
	case e.drain.Load() == nil:
		return errors.New("webhook server has not been started yet")
	case e.listener.closed.Load():
		return errors.New("webhook server is not reachable: it no longer accepts connections")
	case e.tls == nil:
		return nil
	}
	if err := offersCertificate(e.tls, e.opts.Host); err != nil {
		return fmt.Errorf("webhook server is not reachable: %w", err)
	}
	return nil
}
