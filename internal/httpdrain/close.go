package httpdrain

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/kernel"
	"github.com/lastcall-k8s/lastcall/internal/stall"
)

// close closes the connection. From the signal on, it may linger first: input to
// a closed socket is answered with a reset, which destroys a reply that the
// client has not read. A Pod's network also goes away soon after its process.
func (c *conn) close() {
	if c.closing.Swap(true) {
		return
	}
	c.mu.Lock()
	linger := c.state < foreign && c.server.stopping() && (kernel.Unsent(c.kernel) || kernel.Readable(c.kernel))
	c.mu.Unlock()
	if !linger || closeWrite(c.raw) != nil {
		c.drop()
		return
	}
	c.become(lingering)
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

// isOver reports whether the kernel, which sends no notice, has seen the end that
// the connection waits for. The lock is held.
func (c *conn) isOver() bool {
	switch c.state {
	case hijacked: // The program holds the accepted connection itself, so no layer sees its close.
		return kernel.IsClosed(c.kernel)
	case lingering: // An HTTP/2 client talks as it reads, so it has to close first.
		return !c.http2 && !kernel.Unsent(c.kernel)
	default:
		return false
	}
}

// dropIfClosedByOwner forgets a hijacked connection that the program has closed.
func (c *conn) dropIfClosedByOwner() {
	c.mu.Lock()
	gone := c.state == hijacked && c.isOver()
	c.mu.Unlock()
	if gone {
		c.drop()
	}
}

// abandon closes a connection that has no handler, and logs it if it was in use.
func (c *conn) abandon() {
	for _, t := range c.unfinished() {
		c.server.log().Info(stall.LogMessage, "route", c.server.route(t))
	}
	c.drop()
}

// drop closes the connection at once.
func (c *conn) drop() {
	c.closing.Store(true)
	c.mu.Lock()
	again, handled := c.state == closed, len(c.requests.running) == 0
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
