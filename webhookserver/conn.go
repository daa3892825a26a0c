package webhookserver

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"syscall"
	"time"
)

// phase is what a connection is doing.
type phase int

const (
	fresh    phase = iota // no request has begun
	arriving              // one has, and its handler has not
	serving               // from the handler's start until the reply is written
	idle
	hijacked
)

// http2Greeting begins an unencrypted HTTP/2 connection.
const http2Greeting = "PRI "

// conn lies beneath TLS and follows a connection's phase. http.ConnState alone
// does not say when a request begins to arrive or when a reply has left. How a
// conn ends is in hangup.go.
type conn struct {
	net.Conn
	socket syscall.Conn // nil if Conn is none
	tls    *tls.Conn    // on top of this conn; nil for plain HTTP
	drain  *drain

	ahead []byte // read during the handshake, and not yet passed on; only Read uses it

	mu          sync.Mutex
	phase       phase
	since       time.Time     // of the accept, or of becoming idle
	pause       time.Duration // the longest brief one between two requests
	target      target        // of the latest request
	greeting    []byte        // the first bytes after any handshake
	handshaking bool
	http2       bool
	writing     bool
	flushed     bool      // a write has begun since the accept, or since becoming idle
	deadline    time.Time // net/http's, for reading

	ending
}

func newConn(raw net.Conn, d *drain, cfg *tls.Config) *conn {
	c := &conn{Conn: raw, drain: d, since: time.Now(), handshaking: cfg != nil}
	c.socket, _ = raw.(syscall.Conn)
	if cfg != nil {
		c.tls = tls.Server(c, cfg)
	}
	return c
}

func (c *conn) Read(p []byte) (int, error) {
	if len(c.ahead) > 0 {
		n, err := c.heard(p[:copy(p, c.ahead)])
		c.ahead = c.ahead[n:]
		return n, err
	}
	for {
		found, err := c.Conn.Read(p)
		if found > 0 {
			n, closed := c.heard(p[:found])
			if closed == nil && n < found {
				c.ahead = bytes.Clone(p[n:found])
				return n, nil
			}
			return n, cmp.Or(closed, err)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return 0, err
		}
		if err = c.timedOut(err); err != nil {
			return 0, err
		}
	}
}

// heard notes the bytes that a Read found, and returns how many to pass on.
func (c *conn) heard(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closing: // it could not be answered
		return 0, net.ErrClosed
	case c.handshaking && c.flushed:
		// The start of a request can come with the handshake's last message. Fed
		// byte by byte, TLS takes only that message and the rest is heard later.
		return min(len(p), 1), nil
	case c.handshaking || c.http2:
	case c.phase == idle:
		if pause := time.Since(c.since); pause < maxPause {
			c.pause = max(c.pause, pause)
		}
		c.enter(arriving)
	default:
		c.greeting = append(c.greeting, p[:min(len(p), len(http2Greeting)-len(c.greeting))]...)
		if c.phase == fresh {
			c.enter(arriving)
		}
	}
	return len(p), nil
}

func (c *conn) Write(p []byte) (int, error) {
	// A handler that the cut made return must not reach its client as a success.
	if c.drain.isCut() {
		return 0, net.ErrClosed
	}
	c.mu.Lock()
	c.writing, c.flushed = true, true
	c.mu.Unlock()

	n, err := c.Conn.Write(p)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.writing = false
	c.scheduleHangUp()
	return n, err
}

// ReadFrom keeps sendfile within net/http's reach.
func (c *conn) ReadFrom(src io.Reader) (int64, error) { return io.Copy(c.Conn, src) }

// CloseWrite lets net/http half-close after a request body that it did not read.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadline = t
	// Lifting the handshake's deadline is net/http's only sign that it is over.
	c.handshaking = c.handshaking && !t.IsZero()
	return c.applyDeadline()
}

// setState is the server's ConnState hook. HTTP/2 reports one turn from active
// to idle for the client's greeting, and then one for each run of streams.
func (c *conn) setState(state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case state == http.StateHijacked:
		c.enter(hijacked)
	case state == http.StateActive && c.http2:
		c.enter(serving)
	case state == http.StateActive && string(c.greeting) == http2Greeting && c.tls == nil,
		state == http.StateActive && c.negotiatedHTTP2():
		c.http2 = true
		c.enter(fresh)
	case state == http.StateActive:
		c.enter(arriving)
	case state == http.StateIdle && c.phase != fresh:
		c.since, c.flushed = time.Now(), false
		c.enter(idle)
	}
}

// negotiatedHTTP2 asks TLS only before the first request.
func (c *conn) negotiatedHTTP2() bool {
	return c.tls != nil && c.target == (target{}) && c.tls.ConnectionState().NegotiatedProtocol == "h2"
}

func (c *conn) beginRequest(t target) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.target = t
	if !c.http2 {
		c.enter(serving)
	}
}

func (c *conn) enter(p phase) {
	c.phase = p
	if p == fresh && c.draining() {
		c.watchFresh()
	}
	c.review()
}

func (c *conn) isHTTP2() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.http2
}

// unfinished reports whether closing the connection now would break a request,
// and that request's target if it has been read.
func (c *conn) unfinished() (target, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch c.phase {
	case fresh:
		return target{}, false
	case arriving:
		return target{}, true
	case idle:
		return c.target, c.writing || unsent(c.socket)
	default:
		return c.target, true
	}
}
