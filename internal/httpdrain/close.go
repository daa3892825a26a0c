package httpdrain

import (
	"errors"
	"io"
	"os"
	"time"
)

// close closes the connection. From the signal on, it may linger first: input to
// a closed socket is answered with a reset, which destroys a reply that the
// client has not read, and an HTTP/2 client talks as it reads. A Pod's network
// also goes away soon after its process.
func (c *conn) close() {
	if c.closing.Swap(true) {
		return
	}
	c.mu.Lock()
	if c.isHTTP2.Load() && c.phase == idle && c.requests.count > 0 {
		c.ending.lingerUntil = c.since.Add(clientWait)
	}
	linger := c.kernel != nil && c.phase < hijacked && c.server.stopping() &&
		(time.Now().Before(c.ending.lingerUntil) || unsent(c.kernel) || readable(c.kernel))
	c.mu.Unlock()
	if !linger || closeWrite(c.raw) != nil {
		c.drop()
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.ending.polledAt = time.Now()
	c.ending.began = c.ending.polledAt
	c.enter(lingering)
	go c.discardInput()
}

// discardInput ends the connection as soon as the client closes its side.
func (c *conn) discardInput() {
	defer c.drop()
	for c.raw.SetReadDeadline(time.Time{}) == nil {
		if _, err := io.Copy(io.Discard, c.raw); !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
}

// nextPoll makes the pauses grow with the wait, so that a short wait ends
// promptly and a long one costs next to nothing.
func (c *conn) nextPoll() time.Time {
	e := &c.ending
	pause := transitWait + e.polledAt.Sub(e.began)/2
	if pause > maxPollInterval {
		// Waking the process costs more than the look, so all connections look at the same moments.
		pause = maxPollInterval - e.polledAt.Sub(e.polledAt.Truncate(maxPollInterval))
	}
	at := e.polledAt.Add(pause)
	for _, limit := range []time.Time{e.lingerUntil, e.latest} {
		if e.polledAt.Before(limit) {
			at = earlier(at, limit)
		}
	}
	return at
}

// poll ends a connection that no longer needs waiting for. The lock is held.
func (c *conn) poll() (finish func()) {
	now, e := time.Now(), &c.ending
	e.polledAt = now
	late, sending := !now.Before(e.latest), c.phase == lingering && unsent(c.kernel)
	switch {
	case c.phase == hijacked && isShut(c.kernel):
		return c.drop
	case c.phase == lingering && !sending && (late || !now.Before(e.lingerUntil)):
		return c.drop
	case late && c.mayBeAbandoned():
		return c.abandon
	case sending && c.isHTTP2.Load(): // The client's time to close counts from the last byte.
		e.lingerUntil = now.Add(clientWait)
	}
	c.review()
	return nil
}

// dropIfClosedByOwner forgets a hijacked connection that the program has closed.
// The program holds the accepted connection itself, so no layer sees that close.
func (c *conn) dropIfClosedByOwner() {
	c.mu.Lock()
	gone := c.phase == hijacked && isShut(c.kernel)
	c.mu.Unlock()
	if gone {
		c.drop()
	}
}

// mayBeAbandoned reports whether [Options.Lenient] applies. The lock is held.
func (c *conn) mayBeAbandoned() bool {
	return c.server.opts.Lenient && len(c.requests.running) == 0 &&
		(c.phase == arriving || c.phase == hijacked || c.phase == lingering)
}

// abandon closes a connection, and logs it if it was in use.
func (c *conn) abandon() {
	for _, t := range c.unfinished() {
		c.server.log().Info("Closed a connection that was still in use at the end of the shutdown", "route", c.server.route(t))
	}
	c.drop()
}

// drop closes the connection at once.
func (c *conn) drop() {
	c.closing.Store(true)
	c.mu.Lock()
	again, handled := c.phase == closed, len(c.requests.running) == 0
	c.enter(closed)
	c.mu.Unlock()
	if again {
		return
	}
	c.raw.Close()
	if handled {
		c.server.conns.remove(c)
	}
}
