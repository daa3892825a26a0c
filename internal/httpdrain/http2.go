package httpdrain

import (
	"crypto/tls"
	"time"
)

// http2State is guarded by the conn's lock.
type http2State struct {
	traffic   traffic
	keepUntil time.Time // No reply retires the connection before this.

	// net/http reports the last stream's end while its frames are still in a
	// buffer, but whatever write begins after that empties the buffer.
	writing bool
	flushed bool      // A write has begun since the last stream's end, and since the GOAWAY was asked for.
	wroteAt time.Time // The end of the last write is noted only during the drain.
}

// nextStepOfIdleHTTP2 saves the second for which net/http keeps a connection
// after its GOAWAY.
func (c *conn) nextStepOfIdleHTTP2() (step, time.Time) {
	switch {
	case c.retired && c.http2.flushed && !c.http2.writing:
		return hangUp, c.http2.goAwaySentBy(c.ending.latest)
	case c.requests.count == 0:
		return giveUp, c.since.Add(goAwayWait)
	case c.http2.writing:
		return keepWaiting, time.Time{}
	case c.since.Add(goAwayWait).After(c.ending.latest): // The last reply may still be in a buffer.
		return giveUp, c.since.Add(goAwayWait)
	default:
		return giveUp, c.ending.latest
	}
}

// stallWait outlasts the pauses of a process that has used up its CPU limit.
const stallWait = 250 * time.Millisecond

// goAwaySentBy returns when a GOAWAY that follows the last write is taken to have
// left. net/http gives no sign of that, and a request that meets a close without a
// GOAWAY is lost. So the wait is long if the client has sent two requests in the
// last second, and is likely to send another.
func (h *http2State) goAwaySentBy(latest time.Time) time.Time {
	soon := h.wroteAt.Add(transitWait)
	if inUse := h.wroteAt.Sub(h.traffic[1]) < time.Second; inUse && soon.Before(latest) {
		return earlier(h.wroteAt.Add(stallWait), latest)
	}
	return soon
}

// expectGoAway notes that net/http is about to send GOAWAY, if it has not yet.
func (c *conn) expectGoAway() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isHTTP2.Load() && !c.retired {
		c.retired, c.http2.flushed = true, false
		if c.requests.count > 0 {
			c.since = time.Now()
		}
		c.review()
	}
}

func (c *conn) hangUp() {
	if secure, ok := c.public.(*tls.Conn); ok {
		_ = secure.CloseWrite() // This waits for the rest of a write that takes several records.
	}
	c.close()
}
