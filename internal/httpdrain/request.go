package httpdrain

import (
	"slices"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/kernel"
)

// requests are those of one connection. The conn's lock guards them.
type requests struct {
	count       int      // how many handlers have begun
	running     []*reply // one for each handler that has not returned
	last        target
	lastHasBody bool
}

// hasHandler reports whether the program is working for the connection. The lock is held.
func (c *conn) hasHandler() bool { return len(c.requests.running) > 0 || c.state == foreign }

// beginRequest is called before a handler. It reports false for a request that is
// none of the client's, because a handler has called its own server's handler.
func (c *conn) beginRequest(rep *reply) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	first := c.requests.count == 0
	if !first && !c.http2 && (rep.http2 || len(c.requests.running) > 0) {
		return false
	}
	c.requests.count++
	c.requests.running, c.requests.last = append(c.requests.running, rep), rep.target
	c.requests.lastHasBody = rep.request.ContentLength != 0
	if c.http2 != rep.http2 && first { // The first bytes were misleading.
		c.http2 = rep.http2
		c.enter(inStreams)
	}
	if c.http2 {
		c.goAway.noteRequest(c.age())
	} else {
		c.enter(handling)
	}
	return true
}

// endRequest is called when a handler has returned, or else has panicked.
func (c *conn) endRequest(rep *reply, returned bool) {
	if c.server.serving.Load().toldToStop.Load() {
		c.server.lastRequest.Store(new(time.Now()))
	}
	c.mu.Lock()
	running := c.requests.running
	i, end := slices.Index(running, rep), len(running)-1
	running[i], running[end] = running[end], nil
	c.requests.running = running[:end]
	state := c.state
	if state == streaming {
		c.enter(answered)
	} else if c.ending != nil {
		c.restartEnding()
	}
	c.mu.Unlock()

	switch {
	case state == hijacked && rep.hijacked && !returned: // net/http leaves it open, and nobody else will close it.
		c.drop()
	case state == hijacked:
		c.dropIfClosedByOwner()
	case state == closed && end == 0:
		c.server.conns.remove(c)
	}
}

// unfinished returns the targets of the requests that a close would break now.
func (c *conn) unfinished() (targets []target) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, rep := range c.requests.running {
		targets = append(targets, rep.target)
	}
	if len(targets) > 0 {
		return targets
	}
	switch c.state {
	case arriving, foreign:
		return []target{{}}
	case handling, streaming, answered, followed, inStreams, hijacked:
		if !c.isOver() {
			return []target{c.requests.last}
		}
	default:
		if kernel.Unsent(c.kernel) {
			return []target{c.requests.last}
		}
	}
	return nil
}
