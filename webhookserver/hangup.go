package webhookserver

import (
	"errors"
	"io"
	"net"
	"os"
	"time"
)

const (
	// patience is how long a new connection may stay silent, and how long an
	// HTTP/2 client has to close its end. With backstop it stays under 1 s.
	patience = 850 * time.Millisecond
	backstop = 50 * time.Millisecond

	// lull is the silence after which nothing more is taken to be on its way.
	lull = 2 * time.Millisecond

	// A client that has sent requests less than maxPause apart is likely to be
	// sending one now. It gets pauseFactor times its longest such pause, up to
	// maxPause, from its last reply. Any useful drain delay outlasts that.
	maxPause    = 250 * time.Millisecond
	pauseFactor = 4
)

// ending is the state of a [conn] on its way out. The conn's lock guards it.
type ending struct {
	latest   time.Time // caps every wait; zero until the drain delay has ended
	limit    time.Time // the drain's deadline for reading
	expected bool      // counted in drain.expecting
	retired  bool      // the client is told, or about to be, to send no more
	hangUp   *time.Timer
	closing  bool
	dropped  bool
}

func (c *conn) draining() bool { return !c.latest.IsZero() }

// startDrain lets the connection close as soon as it has no request.
func (c *conn) startDrain(latest time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.latest = latest
	c.enter(c.phase)
	c.scheduleHangUp()
}

// watchFresh ends the wait for a first request where a deadline for reading
// cannot: on HTTP/2, and in a write that the client does not take.
func (c *conn) watchFresh() {
	wait := max(time.Until(c.due()), 0)
	if wait > 0 {
		time.AfterFunc(wait, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.review()
		})
	}
	time.AfterFunc(wait+backstop, c.dropIfFresh)
}

func (c *conn) dropIfFresh() {
	c.mu.Lock()
	stuck := c.phase == fresh && (c.writing || c.http2) && !readable(c.socket)
	c.mu.Unlock()
	if stuck {
		c.drop()
	}
}

// due returns when the wait for a silent client ends.
func (c *conn) due() time.Time {
	wait := patience
	if c.phase == idle && !c.http2 {
		wait = min(lull+pauseFactor*c.pause, maxPause)
	}
	return earlier(c.since.Add(wait), c.latest)
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// review applies the drain to the connection's phase. A silent HTTP/1 connection
// is ended by a deadline on its own Read, not closed from outside, so that no
// request can slip in between the decision and the close unseen.
func (c *conn) review() {
	if !c.draining() {
		return
	}
	var limit time.Time
	expected := false
	switch {
	case c.closing:
	case c.http2:
		expected = c.phase == fresh && time.Now().Before(c.due())
	case c.phase == fresh || c.phase == idle:
		limit, expected = c.due(), true
	case c.phase == arriving:
		expected = true
	}
	if !limit.Equal(c.limit) {
		c.limit = limit
		_ = c.applyDeadline() // a broken connection fails its Read
	}
	if expected && !c.expected {
		c.drain.expecting.Add(1)
	} else if !expected && c.expected && c.drain.expecting.Add(-1) == 0 {
		c.drain.wake()
	}
	c.expected = expected
}

func (c *conn) applyDeadline() error {
	if c.closing { // the deadline is linger's now
		return net.ErrClosed
	}
	return c.Conn.SetReadDeadline(earlier(c.deadline, c.limit))
}

// timedOut handles a Read's timeout, and returns nil if it should try again.
func (c *conn) timedOut(err error) error {
	c.mu.Lock()
	if c.closing || c.limit.IsZero() || time.Now().Before(c.limit) {
		c.mu.Unlock()
		return err
	}
	if readable(c.socket) { // Go reports a deadline without looking at the socket
		defer c.mu.Unlock()
		c.limit = time.Now().Add(lull)
		return c.applyDeadline()
	}
	c.mu.Unlock()
	c.Close()
	return net.ErrClosed
}

// retire notes that a reply carries "Connection: close".
func (c *conn) retire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retired = true
}

// expectGoAway notes that net/http is about to send GOAWAY, if it has not yet.
func (c *conn) expectGoAway() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.retired {
		c.retired, c.flushed = true, false
		if c.phase == idle {
			c.since = time.Now()
		}
	}
}

// spent reports whether an HTTP/2 connection has written all that it will.
// net/http reports the last stream's end while its frames are still in a buffer,
// but whatever write begins after that empties the buffer.
func (c *conn) spent() bool {
	return c.http2 && c.draining() && c.retired && c.phase != serving && c.flushed && !c.writing && !c.closing
}

// scheduleHangUp closes a spent connection, which net/http would keep for another
// second. The lull is for a GOAWAY that follows the last reply.
func (c *conn) scheduleHangUp() {
	if !c.spent() {
		return
	}
	if c.hangUp != nil {
		c.hangUp.Stop()
	}
	c.hangUp = time.AfterFunc(lull, func() {
		c.mu.Lock()
		spent := c.spent()
		c.mu.Unlock()
		if !spent {
			return
		}
		if c.tls != nil {
			_ = c.tls.CloseWrite() // waits for the rest of a write that takes several records
		}
		c.Close()
	})
}

// Close closes the connection. From the signal on it may stay half open for a
// while, and the drain waits for it.
func (c *conn) Close() error {
	c.mu.Lock()
	again := c.closing
	c.closing = true
	c.review()
	var until time.Time
	if c.http2 && c.phase == idle {
		until = c.due()
	}
	gently := c.socket != nil && c.phase != hijacked && c.drain.stopping()
	c.mu.Unlock()

	switch {
	case again:
		return net.ErrClosed
	case gently && (time.Now().Before(until) || unsent(c.socket) || readable(c.socket)) && c.CloseWrite() == nil:
		go c.linger(until)
	default:
		c.drop()
	}
	return nil
}

// linger discards input until the client closes, or until the given time and
// the kernel has sent everything. Input to a closed socket is answered with a
// reset, which destroys what is unsent, and an HTTP/2 client talks as it reads.
// A Pod's network also goes away soon after its process.
func (c *conn) linger(until time.Time) {
	defer c.drop()
	for {
		_ = c.Conn.SetReadDeadline(time.Now().Add(max(time.Until(until), lull))) // a broken connection fails its Read
		if _, err := io.Copy(io.Discard, c.Conn); !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		if !unsent(c.socket) && !time.Now().Before(until) {
			return
		}
		if c.isHTTP2() && unsent(c.socket) {
			c.mu.Lock()
			until = earlier(time.Now().Add(patience), c.latest)
			c.mu.Unlock()
		}
	}
}

// drop closes the connection at once.
func (c *conn) drop() {
	c.mu.Lock()
	again := c.dropped
	c.closing, c.dropped = true, true
	c.review()
	c.mu.Unlock()
	if !again {
		c.Conn.Close()
		c.drain.forget(func() { delete(c.drain.conns, c) })
	}
}
