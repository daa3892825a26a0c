package httpdrain

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// plaintext is the layer above TLS. It notices the first byte of a request,
// which ConnState does not report, and ends a connection that stays silent.
type plaintext struct {
	net.Conn
	conn *conn
}

// http1State changes only under the conn's lock.
type http1State struct {
	reply       replyState
	input       inputState
	deadline    time.Time   // net/http's, for reading
	expired     atomic.Bool // That deadline is older than the connection.
	interrupted atomic.Bool // The drain has replaced that deadline with one in the past.
}

// replyState says whether the client of a running HTTP/1 request may send another.
type replyState int

const (
	replyNotBegun  replyState = iota // The header can still say "Connection: close".
	replyOpenEnded                   // The client sees no end until the handler returns.
	replySized                       // The client may have all of it while the handler still runs.
)

// inputState says how far the client of a running HTTP/1 request has got.
type inputState int

const (
	sendingBody inputState = iota
	sentAll
	sentMore // It has begun another request without waiting for the reply's end.
)

// The two kinds of plaintext have the optional methods that net/http looks for.
type (
	plainConn  struct{ *plaintext }
	secureConn struct{ *plaintext }
)

type connectionStater interface{ ConnectionState() tls.ConnectionState }

func newPlaintext(below net.Conn, c *conn) net.Conn {
	if _, secure := c.public.(connectionStater); secure {
		return secureConn{&plaintext{below, c}}
	}
	return plainConn{&plaintext{below, c}}
}

// ReadFrom keeps sendfile within net/http's reach.
func (p plainConn) ReadFrom(src io.Reader) (int64, error) { return io.Copy(p.conn.public, src) }

// ConnectionState is where net/http gets Request.TLS from.
func (p secureConn) ConnectionState() tls.ConnectionState {
	return p.conn.public.(connectionStater).ConnectionState()
}

// CloseWrite lets net/http half-close after a request body that it did not read.
func (p *plaintext) CloseWrite() error { return closeWrite(p.conn.public) }

func (p *plaintext) Close() error {
	defer p.conn.close() // There may be no socket beneath to do it.
	return p.Conn.Close()
}

func (p *plaintext) Read(b []byte) (int, error) {
	// net/http starts a read beside every handler, and ends it with such a deadline.
	// After a quick handler it has yet to begin, and need not pass through the layers.
	if p.conn.http1.expired.Load() {
		return 0, os.ErrDeadlineExceeded
	}
	for {
		n, err := p.Conn.Read(b)
		if n > 0 {
			p.conn.heard(b[:n])
			return n, err
		}
		if !p.conn.http1.interrupted.Load() || !errors.Is(err, os.ErrDeadlineExceeded) {
			return 0, err
		}
		if p.conn.isStillSilent() {
			p.conn.close()
			return 0, io.EOF
		}
	}
}

func (p *plaintext) SetDeadline(t time.Time) error {
	return errors.Join(p.SetReadDeadline(t), p.SetWriteDeadline(t))
}

func (p *plaintext) SetReadDeadline(t time.Time) error {
	c := p.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if expired := !t.IsZero() && t.Before(c.acceptedAt); expired != c.http1.expired.Load() {
		c.http1.expired.Store(expired)
	}
	if c.http1.deadline = t; c.http1.interrupted.Load() {
		return nil
	}
	return c.raw.SetReadDeadline(t)
}

// http2Greeting begins an unencrypted HTTP/2 connection.
var http2Greeting = []byte("PRI ")

func (c *conn) heard(b []byte) {
	if c.isHTTP2.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.phase == fresh && bytes.HasPrefix(b, http2Greeting) && c.server.servesUnencryptedHTTP2():
		c.isHTTP2.Store(true)
		c.enter(fresh)
	case c.phase == idle && len(bytes.TrimLeft(b, "\r\n")) == 0: // Some clients end a body with an extra line break.
	case c.phase == fresh || c.phase == idle:
		c.enter(arriving)
	case c.phase == serving && c.http1.input == sentAll:
		c.http1.input = sentMore
		c.review()
	}
}

// noteFlush relies on net/http reading the rest of a body before it sends a header.
func (c *conn) noteFlush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.http1.input = max(c.http1.input, sentAll)
}

func (s *Server) servesUnencryptedHTTP2() bool {
	return s.http.Protocols != nil && s.http.Protocols.UnencryptedHTTP2()
}

// interruptRead asks the goroutine that reads a silent connection to end it. If
// it were closed from outside, a request could arrive between the decision and
// the close. The lock is held.
func (c *conn) interruptRead() error {
	c.http1.interrupted.Store(true)
	return c.raw.SetReadDeadline(time.Now())
}

// isStillSilent answers an interrupt. Go reports a deadline without looking at the
// socket, so a request may be waiting there.
func (c *conn) isStillSilent() bool {
	if !readable(c.kernel) {
		return true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.enter(arriving)
	return false
}

// resumeReads takes an interrupt back. The lock is held.
func (c *conn) resumeReads() {
	if c.http1.interrupted.Load() {
		c.http1.interrupted.Store(false)
		_ = c.raw.SetReadDeadline(c.http1.deadline) // A broken connection fails its Read.
	}
}
