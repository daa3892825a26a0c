//go:build linux || darwin

package check

import (
	"sync"
	"time"
)

// spareWait is how long the last idle connection waits for another to take its place.
const spareWait = 500 * time.Millisecond

// pool holds the connections to one URL that are between two requests. It is small,
// and hands out the one that has waited longest. So every connection is in steady
// use: none meets the server's idle timeout, and each soon hears a "Connection: close".
//
// One connection is kept idle whenever that is possible. Many servers close their idle
// connections without notice, and say "close" on the others. Such a server would pass
// if all connections happened to be busy.
type pool struct {
	limit int

	mu         sync.Mutex
	idle       []conn
	spareUntil time.Time // It is zero until the last idle connection is first passed over.
	busy       int       // It counts requests that may still put a connection back.
}

// begin counts a request, which must call end.
func (p *pool) begin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busy++
}

// take returns a connection, or nil. It passes over one that the server has closed
// without notice, unless evenClosed is set. mayDial says that the caller can do without.
func (p *pool) take(evenClosed, mayDial bool) conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		if len(p.idle) == 1 && (mayDial || p.busy > 1) && !p.idle[0].dismissed() && p.keepSpare() {
			return nil
		}
		c := p.idle[0]
		p.idle = p.idle[1:]
		if !c.dismissed() && (evenClosed || !c.closed()) {
			return c
		}
		c.Close()
	}
	return nil
}

func (p *pool) keepSpare() bool {
	if p.spareUntil.IsZero() {
		p.spareUntil = time.Now().Add(spareWait)
	}
	return time.Now().Before(p.spareUntil)
}

// lose notes that a connection has ended. The server may be telling every client to
// close, so the idle one must not wait.
func (p *pool) lose() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spareUntil = time.Now()
}

// put keeps c if there is room, and otherwise closes it.
func (p *pool) put(c conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) < p.limit {
		p.idle, p.spareUntil = append(p.idle, c), time.Time{}
	} else {
		c.Close()
	}
}

func (p *pool) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busy--
}

// size returns the number of requests under way, and of idle connections.
func (p *pool) size() (busy, idle int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.busy, len(p.idle)
}

// close closes the idle connections, and each that is put back later.
func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.idle {
		c.Close()
	}
	p.idle, p.limit = nil, 0
}
