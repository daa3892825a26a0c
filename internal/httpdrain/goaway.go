package httpdrain

import (
	"slices"
	"time"
)

// This file chooses the moment for HTTP/2's GOAWAY. A GOAWAY refuses the requests
// that cross it, and a proxy cannot send them again. So a quiet connection gets it
// with a reply during the drain delay, and a busy one in a pause after the delay.
// Then the client closes, or else net/http does a second after the last stream.

const (
	// busyPeriod makes a connection busy if its latest four requests fall within it.
	busyPeriod = 200 * time.Millisecond
	// keepLateHTTP2 is how long a connection that was made after the signal is left
	// in peace. Its client has not yet learned of the stop, and would come straight back.
	keepLateHTTP2 = time.Second
	// burstWait is how long a burst of requests takes to show itself.
	burstWait = 20 * time.Millisecond
	// lullWait is how long, after the drain delay, the GOAWAY waits for a pause in the requests.
	lullWait = 50 * time.Millisecond
)

// goAway is guarded by the conn's lock. Its times are ages of the connection.
type goAway struct {
	asked     bool             // net/http has sent it, or is about to.
	notBefore time.Duration    // No reply brings it earlier.
	requests  [4]time.Duration // when the latest requests began, newest first
}

func (g *goAway) noteRequest(age time.Duration) {
	g.requests = [...]time.Duration{age, g.requests[0], g.requests[1], g.requests[2]}
}

// isBusy is called with the lock held.
func (c *conn) isBusy() bool {
	latest := c.goAway.requests
	return c.http2 && c.requests.count >= len(latest) && c.age()-latest[len(latest)-1] < busyPeriod
}

// replyBringsGoAway is called for a reply after the signal. It may hold the reply
// back: the first request of a burst looks like that of a quiet client, and the
// rest would cross the GOAWAY.
func (c *conn) replyBringsGoAway() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ending == nil && !c.goAway.asked && c.mayGoAway() {
		wait := c.goAway.requests[0] + burstWait - c.age()
		c.mu.Unlock()
		time.Sleep(wait)
		c.mu.Lock()
	}
	c.goAway.asked = c.goAway.asked || c.mayGoAway()
	return c.goAway.asked
}

// mayGoAway is true for a busy connection only if Shutdown is being held back. The
// lock is held.
func (c *conn) mayGoAway() bool {
	if c.ending == nil {
		return !c.isBusy() && c.age() >= c.goAway.notBefore
	}
	return !c.isBusy() || time.Since(c.ending.began) > 2*lullWait
}

// awaitLull waits until no busy connection is in the middle of a burst, so that
// as few requests as possible cross the GOAWAY.
func (s *Server) awaitLull(latest time.Time) {
	end := earlier(time.Now().Add(lullWait), latest)
	for time.Now().Before(end) && !isClosed(s.closed) && slices.ContainsFunc(s.conns.all(), (*conn).inBurst) {
		time.Sleep(transitWait)
	}
}

func (c *conn) inBurst() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.goAway.asked && c.isBusy() && c.age()-c.goAway.requests[0] < transitWait
}

// expectGoAway notes that Shutdown is about to be called.
func (c *conn) expectGoAway() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.goAway.asked = true
	if c.state == betweenStreams {
		c.enter(dismissed)
	}
}
