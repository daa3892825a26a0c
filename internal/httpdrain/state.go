package httpdrain

import (
	"net/http"
	"time"
)

// state is what a connection is doing. It alone decides how the drain treats the
// connection, which ending.go sets out.
//
//	HTTP/1   fresh → arriving → handling → answered or streaming → idle or reused → arriving …
//	HTTP/2   awaitingGreeting → greeted → inStreams → betweenStreams or dismissed → inStreams …
type state int

const (
	handshaking state = iota

	fresh       // No request has begun.
	arriving    // A request has begun, and its handler has not.
	handling    // No request can follow: the reply has no header yet, or one that says "close".
	streaming   // The header said no "close", and the client sees no end until the handler returns.
	answered    // The header said no "close", and the client may have the whole reply.
	followed    // It was streaming or answered, and the client has sent more.
	idle        // It has carried one request.
	reused      // It is idle after several requests, so another is likely.
	interrupted // The drain has asked the goroutine that reads it to end it.

	awaitingGreeting
	greeted // It has carried no request.
	inStreams
	betweenStreams
	dismissed // It has no stream, and its GOAWAY has been asked for.

	// There is no way back from the rest.

	foreign   // A function in TLSNextProto serves it, with a protocol other than HTTP.
	hijacked  // A handler has taken it over.
	lingering // Our side is closed, and the client is still reading.
	closed
)

// enter changes the state. The lock is held.
func (c *conn) enter(next state) {
	if c.state >= foreign && next < c.state {
		return
	}
	if c.state == interrupted { // A request came after all. From here on, the drain limits its time.
		_ = c.raw.SetReadDeadline(time.Time{}) // A broken connection fails its Read.
	}
	c.state = next
	if c.ending != nil {
		c.restartEnding()
	}
}

// become is enter for a caller that does not hold the lock.
func (c *conn) become(next state) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.enter(next)
}

// endHandshake is for a connection that will speak HTTP.
func (c *conn) endHandshake(protocol string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.http2 = protocol == "h2"; c.http2 {
		c.enter(awaitingGreeting)
	} else {
		c.enter(fresh)
	}
}

// follow takes what net/http reports to ConnState. HTTP/2 reports one turn from
// active to idle for the client's greeting, and then one for each run of streams.
func (c *conn) follow(reported http.ConnState) {
	if reported == http.StateClosed {
		c.close()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case reported == http.StateHijacked:
		c.enter(hijacked)
	case reported == http.StateActive && !c.http2:
		c.enter(arriving)
	case reported == http.StateActive && c.state != awaitingGreeting:
		c.enter(inStreams)
	case reported == http.StateIdle:
		c.enter(c.restingState())
	}
}

// restingState returns the state for a connection that has no request left. The
// lock is held.
func (c *conn) restingState() state {
	switch {
	case c.state == awaitingGreeting:
		return greeted
	case c.http2 && c.goAway.asked:
		return dismissed
	case c.http2:
		return betweenStreams
	}
	c.idleAt = c.age()
	if c.requests.count > 1 {
		return reused
	}
	return idle
}
