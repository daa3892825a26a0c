package httpdrain

import "slices"

// requests are those of one connection. The conn's lock guards them.
type requests struct {
	count   int      // how many handlers have begun
	running []*reply // one for each handler that has not returned
	last    target
}

// beginRequest is called before a handler. It reports false for a request that is
// none of the client's, because a handler has called its own server's handler.
func (c *conn) beginRequest(rep *reply, http1, hasBody bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.requests.count == 0 { // The first bytes may have been misleading.
		c.isHTTP2.Store(!http1)
	}
	http2 := c.isHTTP2.Load()
	if !http2 && len(c.requests.running) > 0 {
		return false
	}
	c.requests.count++
	c.requests.running, c.requests.last = append(c.requests.running, rep), rep.target
	if !http2 {
		if c.http1.reply, c.http1.input = replyNotBegun, sentAll; hasBody {
			c.http1.input = sendingBody
		}
		c.enter(serving)
		return true
	}
	c.http2.traffic.note()
	if c.phase == fresh { // The client reset the stream before its handler began.
		c.phase = idle
	}
	c.review()
	return true
}

// endRequest is called when a handler has returned, or else has panicked.
func (c *conn) endRequest(rep *reply, returned bool) {
	c.mu.Lock()
	i := slices.Index(c.requests.running, rep)
	c.requests.running = slices.Delete(c.requests.running, i, i+1)
	phase, last := c.phase, len(c.requests.running) == 0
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

// beginReply is called as a header is written, and reports whether the header
// should tell the client to send no more.
func (c *conn) beginReply(state replyState) (retire bool) {
	if c.isHTTP2.Load() && c.server.stopping() {
		c.awaitBurst()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.http1.reply = state
	retire = c.server.stopping() && (!c.isHTTP2.Load() || c.replyMayGoAway())
	c.retired = c.retired || retire
	return retire
}

// unfinished returns the targets of the requests that a close would break now.
func (c *conn) unfinished() []target {
	c.mu.Lock()
	defer c.mu.Unlock()
	var targets []target
	for _, rep := range c.requests.running {
		targets = append(targets, rep.target)
	}
	switch {
	case len(targets) > 0 || c.phase == handshaking || c.phase == fresh || c.phase == closed:
		return targets
	case c.phase == arriving:
		return []target{{}}
	case c.phase == serving, c.phase == hijacked && !isShut(c.kernel),
		c.requests.count > 0 && (c.http2.writing || unsent(c.kernel)):
		return []target{c.requests.last}
	}
	return nil
}
