package httpdrain

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// connSet holds the connections that are open or have a running handler. No
// request touches it. Its lock is never held together with a connection's.
type connSet struct {
	holding atomic.Int64 // how many connections hold Shutdown back
	changed chan struct{}

	mu    sync.Mutex
	conns map[*conn]struct{}
	// sweepAt is the size at which to look for hijacked connections that were
	// closed unseen. It doubles, so the looking costs a constant per connection.
	sweepAt int
}

func newConnSet() *connSet {
	return &connSet{changed: make(chan struct{}, 1), conns: map[*conn]struct{}{}}
}

func (s *connSet) add(c *conn) {
	s.mu.Lock()
	s.conns[c] = struct{}{}
	sweep := len(s.conns) > s.sweepAt
	s.mu.Unlock()
	if !sweep {
		return
	}
	for _, other := range s.all() {
		other.dropIfClosedByOwner()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sweepAt = 2 * len(s.conns)
}

func (s *connSet) remove(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	if len(s.conns) == 0 {
		s.wake()
	}
}

func (s *connSet) all() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

func (s *connSet) empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns) == 0
}

// hold counts a connection in or out of those that hold Shutdown back.
func (s *connSet) hold(holding bool) {
	if holding {
		s.holding.Add(1)
	} else if s.holding.Add(-1) == 0 {
		s.wake()
	}
}

func (s *connSet) noneHolds() bool { return s.holding.Load() == 0 }

func (s *connSet) wake() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// await reports whether holds became true before giveUp was closed.
func (s *connSet) await(holds func() bool, giveUp <-chan struct{}) bool {
	for !holds() {
		select {
		case <-s.changed:
		case <-giveUp:
			return false
		}
	}
	return true
}
