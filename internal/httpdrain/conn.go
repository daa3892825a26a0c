package httpdrain

import (
	"context"
	"net"
	"net/http"
	"slices"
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

// conn is what is known of one connection. How it ends is in ending.go.
type conn struct {
	server *Server
	raw    net.Conn     // beneath all layers
	kernel syscall.Conn // raw's socket, or nil if it has none
	public net.Conn     // what the program would have got from net/http alone
	ctx    context.Context

	acceptedAt time.Time

	// Reads and writes look at these two without the lock.
	isHTTP2 atomic.Bool
	closing atomic.Bool // The phase is lingering or closed.

	mu       sync.Mutex
	phase    phase
	since    time.Time // when it last became idle
	requests int       // how many handlers have begun
	running  []*reply  // one for each handler that has not returned
	last     target    // of the latest request
	retired  bool      // The client is told, or is about to be, to send no more.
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

func (c *conn) endHandshake(protocol string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isHTTP2.Store(protocol == "h2")
	if protocol == "h2" || isHTTP1(protocol) {
		c.enter(fresh)
	} else {
		c.enter(hijacked)
	}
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
	case state == http.StateIdle && http2 && c.requests == 0:
		c.enter(fresh)
	case state == http.StateIdle:
		c.since, c.http2.flushed = time.Now(), false
		c.enter(idle)
	}
}

func (c *conn) beginRequest(rep *reply, http1, hasBody bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests++
	c.running, c.last = append(c.running, rep), rep.target
	if c.isHTTP2.Load() == http1 { // The first bytes were misleading.
		c.isHTTP2.Store(!http1)
	}
	switch {
	case http1:
		if c.http1.reply, c.http1.input = replyNotBegun, sentAll; hasBody {
			c.http1.input = sendingBody
		}
		c.enter(serving)
	case c.phase == fresh: // The client reset the stream before its handler began.
		c.enter(idle)
	default:
		c.review()
	}
}

// endRequest is called when a handler has returned, or else has panicked.
func (c *conn) endRequest(rep *reply, returned bool) {
	c.mu.Lock()
	i := slices.Index(c.running, rep)
	c.running = slices.Delete(c.running, i, i+1)
	phase, last := c.phase, len(c.running) == 0
	c.review()
	c.mu.Unlock()

	switch {
	case phase == hijacked && rep.hijacked && !returned: // net/http leaves it open, and nobody else will close it.
		c.drop()
	case phase == hijacked:
		c.dropIfClosedByOwner()
	case phase == closed && last:
		c.server.conns.remove(c)
	}
}

// retireDelayHTTP2 is how long an HTTP/2 client gets to learn that the server
// is leaving. One that is sent away sooner comes straight back, and each GOAWAY
// refuses the requests that cross it.
const retireDelayHTTP2 = time.Second

// beginReply is called as a header is written, and reports whether the header
// should tell the client to send no more.
func (c *conn) beginReply(state replyState) (retire bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isHTTP2.Load() {
		signal := c.server.retiredAt.Load()
		retire = c.server.draining.Load() ||
			signal != nil && min(time.Since(*signal), time.Since(c.acceptedAt)) >= retireDelayHTTP2
	} else {
		retire, c.http1.reply = c.server.stopping(), state
	}
	c.retired = c.retired || retire
	return retire
}

// unfinished returns the targets of the requests that a close would break now.
func (c *conn) unfinished() []target {
	c.mu.Lock()
	defer c.mu.Unlock()
	var targets []target
	for _, rep := range c.running {
		targets = append(targets, rep.target)
	}
	switch {
	case len(targets) > 0 || c.phase == handshaking || c.phase == fresh || c.phase == closed:
		return targets
	case c.phase == arriving:
		return []target{{}}
	case c.phase == serving, c.phase == hijacked && !isShut(c.kernel),
		c.requests > 0 && (c.http2.writing || unsent(c.kernel)):
		return []target{c.last}
	}
	return nil
}
