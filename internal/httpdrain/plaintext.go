package httpdrain

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/kernel"
)

// plaintext is the layer above TLS. It notices the first byte of a request,
// which ConnState does not report, and ends a connection that stays silent.
type plaintext struct {
	net.Conn
	conn *conn
}

// The kinds of plaintext have the optional methods that net/http looks for.
type (
	plainConn       struct{ *plaintext }
	secureConn      struct{ *plaintext }
	handshakingConn struct{ secureConn } // for a listener that wraps its own *tls.Conn
)

type (
	connectionStater interface{ ConnectionState() tls.ConnectionState }
	handshaker       interface {
		connectionStater
		HandshakeContext(context.Context) error
	}
)

func newPlaintext(below net.Conn, c *conn) net.Conn {
	p := &plaintext{below, c}
	switch c.public.(type) {
	case *tls.Conn: // Its handshake is over.
		return secureConn{p}
	case handshaker:
		return handshakingConn{secureConn{p}}
	case connectionStater:
		return secureConn{p}
	default:
		return plainConn{p}
	}
}

// ReadFrom keeps sendfile within net/http's reach.
func (p plainConn) ReadFrom(src io.Reader) (int64, error) {
	if body, ok := src.(replyBody); ok {
		src = body.Reader
	}
	return io.Copy(p.conn.public, src)
}

// ConnectionState is where net/http gets Request.TLS from.
func (p secureConn) ConnectionState() tls.ConnectionState {
	return p.conn.public.(connectionStater).ConnectionState()
}

// HandshakeContext is called by net/http from Go 1.27 on.
func (p handshakingConn) HandshakeContext(ctx context.Context) error {
	err := p.conn.public.(handshaker).HandshakeContext(ctx)
	if protocol := p.ConnectionState().NegotiatedProtocol; err == nil && protocol == "h2" {
		p.conn.endHandshake(protocol)
	}
	return err
}

// NetConn is for a handler that hijacks, and wants the listener's own connection.
func (p *plaintext) NetConn() net.Conn { return p.conn.public }

// CloseWrite lets net/http half-close after a request body that it did not read.
func (p *plaintext) CloseWrite() error { return closeWrite(p.conn.public) }

func (p *plaintext) Close() error {
	defer p.conn.close() // There may be no socket beneath to do it.
	return p.Conn.Close()
}

func (p *plaintext) Read(b []byte) (int, error) {
	// net/http starts a read beside every handler, and ends it with such a deadline.
	// After a quick handler it has yet to begin, and need not pass through the layers.
	if p.conn.readAborted.Load() {
		return 0, os.ErrDeadlineExceeded
	}
	for {
		n, err := p.Conn.Read(b)
		if n > 0 {
			p.conn.heard(b[:n])
			return n, err
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) || !p.conn.isInterrupted() {
			return 0, err
		}
		// Go reports a deadline without looking at the socket, so a request may be waiting there.
		if !kernel.Readable(p.conn.kernel) {
			p.conn.close()
			return 0, io.EOF
		}
		p.conn.become(arriving)
	}
}

func (p *plaintext) SetDeadline(t time.Time) error {
	return errors.Join(p.SetReadDeadline(t), p.SetWriteDeadline(t))
}

func (p *plaintext) SetReadDeadline(t time.Time) error {
	c := p.conn
	if aborted := !t.IsZero() && t.Before(c.acceptedAt); aborted != c.readAborted.Load() {
		c.readAborted.Store(aborted)
	}
	return c.raw.SetReadDeadline(t)
}

// http2Greeting begins an unencrypted HTTP/2 connection.
var http2Greeting = []byte("PRI ")

func (c *conn) heard(b []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reads++
	switch c.state {
	case fresh, idle, reused, interrupted:
	case answered, streaming:
		if c.state == answered || !c.requests.lastHasBody { // Otherwise it may be more of that body.
			c.enter(followed)
		}
		return
	default:
		return
	}
	switch first := c.requests.count == 0; {
	case first && bytes.HasPrefix(b, http2Greeting) && c.server.servesUnencryptedHTTP2():
		c.http2 = true
		c.enter(awaitingGreeting)
	case !first && b[0] <= '\r' && len(bytes.TrimLeft(b, "\r\n")) == 0: // Some clients end a body with an extra line break.
	default:
		c.enter(arriving)
	}
}

func (s *Server) servesUnencryptedHTTP2() bool {
	return s.http.Protocols != nil && s.http.Protocols.UnencryptedHTTP2()
}

// interrupt asks the goroutine that reads a silent connection to end it. If it
// were closed from outside, a request could arrive between the decision and the
// close. The lock is held.
func (c *conn) interrupt() error { return c.raw.SetReadDeadline(time.Now()) }

func (c *conn) isInterrupted() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state == interrupted
}
