package httpdrain

import "time"

const (
	// clientWait is how long a new connection may stay silent, and how long an
	// HTTP/2 client has to close its end. With goAwayWait it stays under 1 s.
	clientWait = 850 * time.Millisecond
	// goAwayWait is how long an HTTP/2 connection that is given up has to send its GOAWAY.
	goAwayWait = 50 * time.Millisecond
	// reuseWait is how long, after a reply, a client that reuses its connection has
	// to send the next request. Any useful drain delay outlasts it.
	reuseWait = 80 * time.Millisecond
	// transitWait is the silence after which nothing more is taken to be on its way.
	transitWait = 2 * time.Millisecond
	// maxPollInterval is the longest time between two looks at a socket.
	maxPollInterval = 250 * time.Millisecond
)

// ending is the state of a [conn] during the drain. The conn's lock guards it.
type ending struct {
	began, latest time.Time
	timer         *time.Timer // It fires when the next step is due, and is nil before the drain.
	expected      bool        // It is counted in connSet.expecting.
	polledAt      time.Time
	lingerUntil   time.Time
}

// step is what the drain does to a connection if nothing changes before a given time.
type step int

const (
	keepWaiting step = iota
	endSilence       // No request has come.
	hangUp           // HTTP/2 has written all that it will.
	giveUp           // HTTP/2 cannot be seen to have done so, and its time is over.
	pollSocket       // What is awaited happens in the kernel, which sends no notice.
	reconsider       // The answer of mayBringRequest changes.
)

func (c *conn) draining() bool { return c.ending.timer != nil }

// startDrain lets the connection close as soon as it has no request.
func (c *conn) startDrain(latest time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.ending.began, c.ending.latest, c.ending.polledAt, c.http2.wroteAt = now, latest, now, now
	c.ending.timer = time.AfterFunc(time.Until(latest), c.takeStep)
	c.review()
}

// review applies the drain to a connection that has changed. The lock is held.
func (c *conn) review() {
	if !c.draining() {
		return
	}
	if expected := c.mayBringRequest(); expected != c.ending.expected {
		c.ending.expected = expected
		c.server.conns.expect(expected)
	}
	if next, at := c.nextStep(); next == keepWaiting {
		c.ending.timer.Stop()
	} else {
		c.ending.timer.Reset(time.Until(at))
	}
}

// mayBringRequest reports whether Shutdown has to wait for this connection.
func (c *conn) mayBringRequest() bool {
	switch {
	case c.phase >= hijacked:
		return false
	case c.isHTTP2.Load(): // After the first request, a GOAWAY tells the client what to send elsewhere.
		return c.requests.count == 0 && c.phase != idle
	case c.phase != serving:
		return true
	case c.retired || c.http1.reply == replyNotBegun:
		return false
	case c.http1.reply == replySized || len(c.requests.running) == 0:
		return true
	default: // A stream may be waiting for a function that only Shutdown starts.
		return (c.http1.input == sentMore || c.server.opts.NoShutdownHooks) && time.Now().Before(c.ending.latest)
	}
}

func (c *conn) nextStep() (step, time.Time) {
	latest := c.ending.latest
	switch {
	case c.phase == handshaking, c.phase == fresh && !c.http1.interrupted.Load():
		return endSilence, earlier(c.acceptedAt.Add(clientWait), latest)
	case c.phase == idle && c.isHTTP2.Load():
		return c.nextStepOfIdleHTTP2()
	case c.phase == idle && !c.http1.interrupted.Load() && c.requests.count > 1:
		return endSilence, earlier(c.since.Add(reuseWait), latest)
	case c.phase == idle && !c.http1.interrupted.Load():
		return endSilence, earlier(c.since.Add(transitWait), latest)
	case c.phase == serving && c.ending.expected && time.Now().Before(latest):
		return reconsider, latest
	case c.phase == lingering, c.phase == hijacked && len(c.requests.running) == 0 && c.kernel != nil:
		return pollSocket, c.nextPoll()
	case c.mayBeAbandoned():
		return pollSocket, latest
	default:
		return keepWaiting, time.Time{}
	}
}

// takeStep runs when the timer fires.
func (c *conn) takeStep() {
	if finish := c.beginStep(); finish != nil {
		finish()
	}
}

// beginStep returns the part of the step that must be done without the lock, or nil.
func (c *conn) beginStep() (finish func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	next, at := c.nextStep()
	switch {
	case next == keepWaiting || next == reconsider || time.Now().Before(at):
		c.review()
		return nil
	case next == endSilence:
		return c.endSilence()
	case next == pollSocket:
		return c.poll()
	case next == hangUp:
		return c.hangUp
	default:
		return c.close
	}
}

func (c *conn) endSilence() (finish func()) {
	switch {
	case c.phase != handshaking && !c.isHTTP2.Load():
		if c.interruptRead() != nil {
			return c.close
		}
	case readable(c.kernel) && time.Now().Before(c.ending.latest): // It is the server that is late.
		c.ending.timer.Reset(goAwayWait)
	case c.phase == handshaking:
		return c.drop
	default:
		c.since = time.Now()
		c.enter(idle)
	}
	return nil
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
