package webhookserver

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// The limits of controller-runtime's server. The header's time covers the TLS
// handshake too.
const (
	maxHeaderBytes    = 1 << 20
	readHeaderTimeout = 32 * time.Second
	idleTimeout       = 90 * time.Second
)

// endpoint is the part of a [Server] that the window drives.
type endpoint struct {
	opts     Options
	listener *listener
	tls      *tls.Config // nil for plain HTTP
	log      logr.Logger
	server   *http.Server
	accepted chan struct{}
	// drain is set when serving begins, and publishes the fields above.
	drain atomic.Pointer[drain]
}

func newEndpoint(opts Options) *endpoint {
	e := &endpoint{opts: opts, accepted: make(chan struct{})}
	if opts.Listener != nil {
		e.listener = &listener{Listener: opts.Listener}
	}
	return e
}

// Listen implements [window.Server].
func (e *endpoint) Listen() (_ net.Addr, err error) {
	if !e.opts.PlainHTTP {
		if e.tls, err = tlsConfig(e.opts, func() logr.Logger { return e.log }); err != nil {
			return nil, err
		}
	}
	if e.listener == nil {
		bound, err := net.Listen("tcp", e.opts.address())
		if err != nil {
			return nil, err
		}
		e.listener = &listener{Listener: bound}
	}
	return e.listener.Addr(), nil
}

// Serve implements [window.Server].
func (e *endpoint) Serve(ctx context.Context) error {
	defer close(e.accepted)
	e.log = logr.FromContextOrDiscard(ctx)
	d := newDrain(ctx, e.opts.WebhookMux, func() bool { return window.IsStopping(ctx) })
	e.server = e.httpServer(d)
	e.drain.Store(d)
	err := e.server.Serve(trackingListener{e.listener, d, e.tls})
	if e.listener.stopped.Load() {
		return nil
	}
	return fmt.Errorf("accepting on %v: %w", e.listener.Addr(), err)
}

// Retire implements [window.Server].
func (*endpoint) Retire(time.Time) {}

// Drain implements [window.Server].
func (e *endpoint) Drain(latest time.Time) {
	e.listener.stop()
	<-e.accepted
	e.drain.Load().run(latest, e.server)
}

// Close implements [window.Server].
func (e *endpoint) Close() {
	if e.listener != nil {
		e.listener.Close()
	}
	if d := e.drain.Load(); d != nil {
		d.closeAll()
	}
}

// InFlight implements [window.Server].
func (e *endpoint) InFlight() string {
	if d := e.drain.Load(); d != nil {
		return describeCut(d.routesInFlight())
	}
	return ""
}

func (e *endpoint) httpServer(d *drain) *http.Server {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(e.tls != nil)
	protocols.SetUnencryptedHTTP2(e.tls == nil)
	return &http.Server{
		Handler:           d,
		Protocols:         &protocols,
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: readHeaderTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          stdlog.New(errorLog{e.log}, "", 0),
		BaseContext:       func(net.Listener) context.Context { return d.live },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, connOf(c))
		},
		ConnState: func(c net.Conn, state http.ConnState) { connOf(c).setState(state) },
	}
}

// errorLog receives what net/http logs.
type errorLog struct{ log logr.Logger }

func (l errorLog) Write(p []byte) (int, error) {
	text := strings.TrimSpace(string(p))
	switch first, stack, _ := strings.Cut(text, "\n"); {
	case strings.Contains(first, ": panic serving "):
		l.log.Error(errors.New(first), "Handler panicked", "stack", stack)
	case strings.HasSuffix(text, net.ErrClosed.Error()): // the drain closed it
	case strings.HasSuffix(text, context.Canceled.Error()): // and Serve returned before the handshake noticed
	default:
		l.log.Info("HTTP server reported a problem", "problem", text)
	}
	return len(p), nil
}
