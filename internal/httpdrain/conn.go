package httpdrain

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// phase is what a connection is doing.
type phase int

const (
	handshaking phase = iota
	fresh             // No request has begun.
	arriving          // A request has begun, and its handler has not.
	serving           // This lasts from the handler's start until the reply is written.
	idle
	hijacked  // A handler, or a protocol other than HTTP, has taken it over.
	lingering // Our side is closed, and the client is still reading.
	closed
)

// layers are the ways to reach a connection.
type layers struct {
	raw    net.Conn     // beneath all that this package adds, and beneath TLS
	kernel syscall.Conn // raw's socket, or nil if it has none
	public net.Conn     // what the program would have got from net/http alone
}

// conn is what is known of one connection. How the drain ends it is in
// ending.go and close.go.
type conn struct {
	server *Server
	layers
	ctx        context.Context
	acceptedAt time.Time

	// Reads and writes look at these two without the lock.
	isHTTP2 atomic.Bool
	closing atomic.Bool // The phase is lingering or closed.

	mu       sync.Mutex
	phase    phase
	since    time.Time // when it last became idle
	requests requests
	retired  bool // The client is told, or is about to be, to send no more.
	http1    http1State
	http2    http2State
	ending   ending
}

// enter changes the phase. The lock is held.
func (c *conn) enter(p phase) {
	if c.phase >= hijacked && p < c.phase { // There is no way back from these.
		return
	}
	c.phase = p
	c.resumeReads()
	c.review()
}

// endHandshake is for a connection that will speak HTTP.
func (c *conn) endHandshake(protocol string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isHTTP2.Store(protocol == "h2")
	c.enter(fresh)
}

// setState takes what net/http reports to ConnState. HTTP/2 reports one turn from
// active to idle for the client's greeting, and then one for each run of streams.
func (c *conn) setState(state http.ConnState) {
	if state == http.StateClosed {
		c.close()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch http2 := c.isHTTP2.Load(); {
	case c.closing.Load():
	case state == http.StateHijacked:
		c.enter(hijacked)
	case state == http.StateActive && http2:
		c.enter(serving)
	case state == http.StateActive:
		c.enter(arriving)
	case state == http.StateIdle && http2 && c.requests.count == 0:
		c.enter(fresh)
	case state == http.StateIdle:
		c.since, c.http2.flushed = time.Now(), false
		c.enter(idle)
	}
}
