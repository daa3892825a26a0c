//go:build linux || darwin

package check

import "sync"

// pool holds the connections to one URL that are between two requests. It is small,
// and hands out the one that has waited longest. So every connection is in steady
// use: none meets the server's idle timeout, and each soon hears a "Connection: close".
type pool struct {
	limit int

	mu   sync.Mutex
	idle []conn
	busy int // It counts requests that may still put a connection back.
}

// begin counts a request, which must call end.
func (p *pool) begin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busy++
}

// take returns a connection, or nil. It passes over one that the server has closed
// without notice, unless evenClosed is set.
func (p *pool) take(evenClosed bool) conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		c := p.idle[0]
		p.idle = p.idle[1:]
		if !c.dismissed() && (evenClosed || !c.closed()) {
			return c
		}
		c.Close()
	}
	return nil
}

// put keeps c if there is room, and otherwise closes it.
func (p *pool) put(c conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) < p.limit {
		p.idle = append(p.idle, c)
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
