package httpdrain

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/kernel"
)

// acceptAll returns the error that ended the listener.
func (s *Server) acceptAll() error {
	for {
		nc, err := s.listener.Accept()
		if err == nil {
			s.admit(nc)
			continue
		}
		// net/http logs a passing error, such as a lack of descriptors, and backs off.
		passing, ok := err.(interface{ Temporary() bool })
		if !ok || !passing.Temporary() || s.listener.stopped.Load() || !s.handoff.offer(accepted{err: err}) {
			return err
		}
	}
}

// admit puts the layers on a connection, and starts it on its way to net/http.
func (s *Server) admit(nc net.Conn) {
	c := &conn{server: s, layers: layers{raw: nc, public: nc}, state: fresh, acceptedAt: time.Now()}
	secure, _ := nc.(*tls.Conn)
	switch {
	case secure != nil:
		c.raw = secure.NetConn()
	case s.tls != nil:
		secure = tls.Server(socket{nc, c}, s.tls)
		c.public = secure
	}
	if secure != nil {
		c.state = handshaking
	}
	if s.stopping() {
		c.goAway.notBefore = keepLateHTTP2
	}
	c.kernel = kernel.SocketOf(c.raw)
	c.ctx = context.WithValue(s.hooks.userConnContext(s.serving.Load().requests, c.public), connKey{}, c)

	s.conns.add(c)
	switch {
	case isClosed(s.closed): // Close may have passed this connection by.
		c.drop()
	case secure != nil:
		go guard.Run(func() error { return s.handshake(c, secure) }, func(err error) { s.afterHandshake(c, secure, err) })
	default:
		s.handOver(c, newPlaintext(socket{nc, c}, c))
	}
}

func (s *Server) handshake(c *conn, secure *tls.Conn) error {
	// Setting a deadline fails only on a broken connection, and then so does the handshake.
	_ = secure.SetDeadline(handshakeDeadline(s.http))
	defer func() { _ = secure.SetDeadline(time.Time{}) }()
	return secure.HandshakeContext(context.WithValue(c.ctx, http.LocalAddrContextKey, secure.LocalAddr()))
}

// afterHandshake gives net/http a failed connection too. Its own call of Handshake
// gets the same error, which it logs and answers in its usual way.
func (s *Server) afterHandshake(c *conn, secure *tls.Conn, err error) {
	if stack := guard.PanicStack(err); stack != nil { // net/http also survives a panic in a function of the tls.Config.
		s.log().Error(err, "TLS handshake panicked", stack...)
		c.drop()
		return
	}
	if c.closing.Load() && s.stopping() { // The drain gave up on it, which is nothing to log.
		return
	}

	switch protocol := secure.ConnectionState().NegotiatedProtocol; {
	case err == nil && isHTTP1(protocol):
		c.endHandshake(protocol)
		s.handOver(c, newPlaintext(secure, c))
	case protocol == "h2" || isHTTP1(protocol):
		c.endHandshake(protocol)
		s.handOverBare(c, secure)
	default:
		// The order matters. Shutdown does not wait for a foreign connection, and
		// would close one that has not reached net/http yet.
		s.handOverBare(c, secure)
		c.become(foreign)
	}
}

// handOverBare gives net/http the *tls.Conn itself, with no layer above it.
func (s *Server) handOverBare(c *conn, secure *tls.Conn) {
	s.hooks.unwrapped.Store(secure, c)
	if !s.handOver(c, secure) {
		s.hooks.unwrapped.Delete(secure)
	}
}

func isHTTP1(protocol string) bool {
	return protocol == "" || protocol == "http/1.1" || protocol == "http/1.0"
}

// handshakeDeadline applies the shortest of the server's timeouts, as net/http does.
func handshakeDeadline(srv *http.Server) (deadline time.Time) {
	for _, timeout := range []time.Duration{srv.ReadHeaderTimeout, srv.ReadTimeout, srv.WriteTimeout} {
		if timeout > 0 {
			deadline = earlier(deadline, time.Now().Add(timeout))
		}
	}
	return deadline
}

func (s *Server) handOver(c *conn, top net.Conn) bool {
	taken := s.handoff.offer(accepted{conn: top})
	if !taken {
		c.drop()
	}
	return taken
}
