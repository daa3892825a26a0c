package httpdrain

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// layers are the ways to reach a connection.
type layers struct {
	raw    net.Conn     // beneath all that this package adds, and beneath TLS
	kernel syscall.Conn // raw's socket, or nil if it has none
	public net.Conn     // what the program would have got from net/http alone
}

// conn is what is known of one connection.
type conn struct {
	server *Server
	layers
	ctx        context.Context
	acceptedAt time.Time

	// Reads look at these two without the lock.
	closing     atomic.Bool // close or drop has been called.
	readAborted atomic.Bool // The deadline for reading is older than the connection.

	mu       sync.Mutex
	state    state
	http2    bool
	requests requests
	goAway   goAway
	idleAt   time.Duration // its age when it last became idle
	reads    uint64        // how many reads above TLS have brought data
	ending   *ending       // nil before the drain
}

// age reads one clock, where time.Now reads two.
func (c *conn) age() time.Duration { return time.Since(c.acceptedAt) }
