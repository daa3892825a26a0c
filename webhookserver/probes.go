package webhookserver

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/lastcall-k8s/lastcall/internal/guard"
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
		switch {
		case !s.endpoint.Started():
			http.Error(w, "not started", http.StatusServiceUnavailable)
		case !s.endpoint.Ready():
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
	case !e.Started():
		return errors.New("webhook server has not been started yet")
	case !e.Accepting():
		return errors.New("webhook server is not reachable: it no longer accepts connections")
	case e.tls == nil:
		return nil
	}
	if err := offersCertificate(e.tls, e.opts.Host); err != nil {
		return fmt.Errorf("webhook server is not reachable: %w", err)
	}
	return nil
}

const checkTimeout = 10 * time.Second

// offersCertificate runs a handshake in memory as far as the server's
// certificate, so it needs neither an address to dial nor a client certificate.
func offersCertificate(cfg *tls.Config, host string) error {
	near, far := net.Pipe()
	defer near.Close()
	_ = near.SetDeadline(time.Now().Add(checkTimeout)) // This fails only on a closed pipe.
	refusal := make(chan error, 1)
	go guard.Run(tls.Server(far, cfg).Handshake, func(err error) {
		far.Close()
		refusal <- err
	})

	offered := false
	err := tls.Client(near, &tls.Config{
		ServerName:         host,
		InsecureSkipVerify: true, // The peer is this process.
		VerifyConnection: func(tls.ConnectionState) error {
			offered = true
			return near.Close()
		},
	}).Handshake()
	switch {
	case offered:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded): // The server's side may never return.
		return err
	default: // The client was told only that there was an error.
		near.Close()
		return cmp.Or(<-refusal, err)
	}
}
