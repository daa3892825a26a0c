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
	// drain is set when serving begins, and publishes the fields above.
	drain atomic.Pointer[drain]
}

func newEndpoint(opts Options) *endpoint {
	e := &endpoint{opts: opts}
	if opts.Listener != nil {
		e.listener = &listener{Listener: opts.Listener}
	}
	return e
}

// Listen implements [window.ServerPart].
func (e *endpoint) Listen() (err error) {
	if !e.opts.PlainHTTP {
		if e.tls, err = tlsConfig(e.opts, func() logr.Logger { return e.log }); err != nil {
			return err
		}
	}
	if e.listener == nil {
		bound, err := net.Listen("tcp", e.opts.address())
		if err != nil {
			return err
		}
		e.listener = &listener{Listener: bound}
	}
	return nil
}

// release closes a listener that came with the options, however Start ended.
func (e *endpoint) release() {
	if e.opts.Listener != nil {
		e.listener.Close()
	}
}

// InFlight implements [window.ServerPart].
func (e *endpoint) InFlight() string {
	if d := e.drain.Load(); d != nil {
		return describeCut(d.routesInFlight())
	}
	return ""
}

// Serve implements [window.ServerPart].
func (e *endpoint) Serve(ctx context.Context, w *window.Window) error {
	if e.log = e.opts.Logger; e.log.GetSink() == nil {
		e.log = w.Log()
	}
	e.log = e.log.WithValues("server", e.opts.Name)

	// These two are the window's, but can also end for this server alone.
	stopping, stop := context.WithCancel(w.Work())
	defer stop()
	live, cut := context.WithCancelCause(context.WithValue(w.Live(), stoppingKey{}, stopping.Done()))
	d := newDrain(live, e.opts.WebhookMux, func() bool { return w.IsStopping() || ctx.Err() != nil })
	defer d.closeAll()
	defer cut(window.ErrShuttingDown)
	defer context.AfterFunc(live, d.closeAll)()
	defer e.listener.Close()
	server := e.httpServer(d)
	e.drain.Store(d)
	e.log.Info("Serving", "address", fmt.Sprint(e.listener.Addr()), "tls", e.tls != nil)

	accepting := make(chan struct{})
	go func() {
		defer close(accepting)
		err := server.Serve(trackingListener{e.listener, d, e.tls})
		if !e.listener.stopped.Load() && live.Err() == nil {
			w.Fail(fmt.Errorf("server %q: accepting on %v: %w", e.opts.Name, e.listener.Addr(), err))
		}
	}()

	select {
	case <-ctx.Done():
	case <-stopping.Done():
	}
	stop()
	began, overran := time.Now(), make(chan error, 1)
	if w.IsStopping() {
		<-w.DelayOver()
		began = w.OpenedAt()
	} else {
		// The window has not opened, so it will not cut this drain.
		ceiling := w.Limits().Ceiling
		defer time.AfterFunc(ceiling, func() {
			overran <- fmt.Errorf("server %q did not finish within %s: %w: %s",
				e.opts.Name, ceiling, window.ErrCeilingExceeded, e.InFlight())
			cut(window.ErrCeilingExceeded)
		}).Stop()
	}

	e.listener.stop()
	select {
	case <-accepting:
		// Waiting in case a client has more to say must not become an overrun.
		d.run(began.Add(w.Limits().Ceiling/10*9), server)
	case <-live.Done():
	}
	select {
	case err := <-overran:
		e.log.Error(err, "Server overran the ceiling")
		return err
	default:
		return nil
	}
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
