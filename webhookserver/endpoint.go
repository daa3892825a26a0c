package webhookserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	stdlog "log"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/httpdrain"
)

// The limits of controller-runtime's server. The header's time covers the TLS
// handshake too.
const (
	maxHeaderBytes    = 1 << 20
	readHeaderTimeout = 32 * time.Second
	idleTimeout       = 90 * time.Second
)

// endpoint is the part of a [Server] that the window drives. Its tls and log may
// be read once Started is true.
type endpoint struct {
	*httpdrain.Server
	opts Options
	tls  *tls.Config // nil for plain HTTP
	log  logr.Logger
}

func newEndpoint(opts Options) *endpoint {
	e := &endpoint{opts: opts}
	srv := &http.Server{
		Addr:              opts.address(),
		Handler:           opts.WebhookMux,
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: readHeaderTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          stdlog.New(errorLog{&e.log}, "", 0),
	}
	if opts.PlainHTTP {
		srv.Protocols = new(http.Protocols)
		srv.Protocols.SetHTTP1(true)
		srv.Protocols.SetUnencryptedHTTP2(true)
	}
	e.Server = httpdrain.New(srv, httpdrain.Options{
		Listener: opts.Listener, Configure: e.configure, Routes: opts.WebhookMux, NoShutdownHooks: len(opts.HTTPOpts) == 0,
	})
	return e
}

// configure applies the program's changes at the start, as controller-runtime's
// server does, and returns the TLS configuration.
func (e *endpoint) configure(srv *http.Server) (*tls.Config, error) {
	cfg := &tls.Config{NextProtos: []string{"h2"}}
	for _, change := range e.opts.TLSOpts {
		change(cfg)
	}
	srv.TLSConfig = cfg
	for _, change := range e.opts.HTTPOpts {
		change(srv)
	}
	// The server must not keep the configuration, which it would change while in use.
	cfg, srv.TLSConfig = cmp.Or(srv.TLSConfig, cfg), nil
	if e.opts.PlainHTTP {
		if httpdrain.ChecksClients(cfg) {
			return nil, errors.New("the TLS configuration checks clients, but with PlainHTTP no client would be checked")
		}
		return nil, nil
	}
	if !httpdrain.ServesHTTP2(srv) {
		cfg.NextProtos = slices.DeleteFunc(slices.Clone(cfg.NextProtos), func(p string) bool { return p == "h2" })
	}
	e.tls = cfg
	return cfg, e.followCertDir(cfg)
}

// Serve adds to the step of the same name that it notes the logger.
func (e *endpoint) Serve(ctx context.Context) error {
	e.log = logr.FromContextOrDiscard(ctx)
	return e.Server.Serve(ctx)
}

// errorLog receives what net/http logs.
type errorLog struct{ log *logr.Logger }

func (l errorLog) Write(p []byte) (int, error) {
	text := strings.TrimSpace(string(p))
	switch first, stack, _ := strings.Cut(text, "\n"); {
	case strings.Contains(first, ": panic serving "):
		l.log.Error(errors.New(first), "Handler panicked", "stack", stack)
	case strings.HasSuffix(text, net.ErrClosed.Error()): // The drain closed the connection.
	case strings.HasSuffix(text, context.Canceled.Error()): // The server stopped during a handshake.
	default:
		l.log.Info("HTTP server reported a problem", "problem", text)
	}
	return len(p), nil
}
