package httpdrain

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
)

// hooks stand between an http.Server and the functions that its program set.
// The program's functions get a connection without the wrappers above TLS, so
// their type assertions hold. Whatever did not come through a [Server] is
// passed on untouched.
type hooks struct {
	server *http.Server
	users  atomic.Int32 // how many Servers share it, each with its own listener
	// tlsConfig reads the server only once, because net/http changes it as soon as
	// the first of those Servers serves.
	tlsConfig func() (*tls.Config, error)

	handler     http.Handler
	baseContext func(net.Listener) context.Context
	connContext func(context.Context, net.Conn) context.Context
	connState   func(net.Conn, http.ConnState)

	// unwrapped maps each *tls.Conn that net/http was given bare to its *conn.
	unwrapped sync.Map
}

// installing is for Servers that share an http.Server.
var installing sync.Mutex

func installHooks(srv *http.Server) *hooks {
	installing.Lock()
	defer installing.Unlock()
	if h, installed := srv.Handler.(*hooks); installed && h.server == srv {
		return h
	}
	h := &hooks{server: srv, handler: srv.Handler, baseContext: srv.BaseContext, connContext: srv.ConnContext, connState: srv.ConnState}
	h.tlsConfig = sync.OnceValues(func() (*tls.Config, error) { return prepareTLS(srv) })
	if h.handler == nil {
		h.handler = http.DefaultServeMux
	}
	srv.Handler, srv.BaseContext, srv.ConnContext, srv.ConnState = h, h.onListener, h.onConn, h.onState
	return h
}

// connOf returns nil for a connection that no Server accepted.
func (h *hooks) connOf(nc net.Conn) *conn {
	switch nc := nc.(type) {
	case plainConn:
		return nc.conn
	case secureConn:
		return nc.conn
	case handshakingConn:
		return nc.conn
	case *tls.Conn:
		if c, found := h.unwrapped.Load(nc); found {
			return c.(*conn)
		}
	}
	return nil
}

// userBaseContext returns nil if the program has set no BaseContext.
func (h *hooks) userBaseContext(l net.Listener) context.Context {
	if h.baseContext == nil {
		return nil
	}
	return h.baseContext(l)
}

func (h *hooks) userConnContext(ctx context.Context, nc net.Conn) context.Context {
	if h.connContext == nil {
		return ctx
	}
	return h.connContext(ctx, nc)
}

// onListener and onConn do not call the program for a Server's connections.
// That was done at the accept, so that a TLS handshake has the context too.
func (h *hooks) onListener(l net.Listener) context.Context {
	if _, ours := l.(*handoff); ours || h.baseContext == nil {
		return context.Background()
	}
	return h.baseContext(l)
}

func (h *hooks) onConn(ctx context.Context, nc net.Conn) context.Context {
	if c := h.connOf(nc); c != nil {
		return c.ctx
	}
	return h.userConnContext(ctx, nc)
}

func (h *hooks) onState(nc net.Conn, state http.ConnState) {
	if c := h.connOf(nc); c != nil {
		c.follow(state)
		if state == http.StateClosed {
			h.unwrapped.Delete(nc)
		}
		nc = c.public
	}
	if h.connState != nil {
		h.connState(nc, state)
	}
}

type connKey struct{}

func (h *hooks) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c, ours := r.Context().Value(connKey{}).(*conn)
	_, http1 := w.(http.Hijacker)
	rep := &reply{ResponseWriter: w, conn: c, request: r, target: targetOf(r), http2: !http1}
	if !ours || !c.beginRequest(rep) {
		h.handler.ServeHTTP(w, r)
		return
	}
	returned := false
	defer func() { c.endRequest(rep, returned) }()

	if http1 {
		h.handler.ServeHTTP(http1Reply{rep}, r)
	} else {
		h.handler.ServeHTTP(http2Reply{rep}, r)
	}
	// A handler that the cut made return must not reach its client as a success.
	if r.Context().Err() != nil && c.server.isCut() {
		panic(http.ErrAbortHandler)
	}
	rep.commit(http.StatusOK)
	returned = true
}
