package httpdrain

import (
	"slices"
	"time"
)

// This file chooses the moment for HTTP/2's GOAWAY. A GOAWAY refuses the requests
// that cross it, and a proxy cannot send them again. So a quiet connection gets it
// with a reply during the drain delay, and a busy one in a pause after the delay.

// keepLateHTTP2 is how long a connection that was made after the signal is left
// in peace. Its client has not yet learned of the stop, and would come straight back.
const keepLateHTTP2 = time.Second

// mayGoAwayEarly reports whether a reply should bring a GOAWAY during the drain delay.
func (h *http2State) mayGoAwayEarly() bool {
	return !h.traffic.isBusy() && !time.Now().Before(h.keepUntil)
}

// burstWait is how long a burst of requests takes to show itself.
const burstWait = 20 * time.Millisecond

// awaitBurst holds back a reply that would bring an early GOAWAY. The first request
// of a burst looks like that of a quiet client, and the rest would cross the GOAWAY.
func (c *conn) awaitBurst() {
	var wait time.Duration
	c.mu.Lock()
	if !c.draining() && !c.retired && c.http2.mayGoAwayEarly() {
		wait = time.Until(c.http2.traffic[0].Add(burstWait))
	}
	c.mu.Unlock()
	time.Sleep(wait)
}

// lullWait is how long, after the drain delay, the GOAWAY waits for a pause in the requests.
const lullWait = 50 * time.Millisecond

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
	return !c.retired && c.http2.traffic.isBusy() && time.Since(c.http2.traffic[0]) < transitWait
}

// replyMayGoAway reports whether a reply after the signal should bring a GOAWAY. A
// busy connection gets it that way only if Shutdown is due, or is being held up.
// The lock is held.
func (c *conn) replyMayGoAway() bool {
	if c.draining() {
		return c.retired || !c.http2.traffic.isBusy() || time.Since(c.ending.began) > 2*lullWait
	}
	return c.http2.mayGoAwayEarly()
}

// traffic holds the times at which the latest requests began, newest first. A
// connection is busy if all of them are within busyPeriod.
type traffic [4]time.Time

const busyPeriod = 200 * time.Millisecond

func (t *traffic) note() {
	copy(t[1:], t[:])
	t[0] = time.Now()
}

func (t *traffic) isBusy() bool { return time.Since(t[len(t)-1]) < busyPeriod }
