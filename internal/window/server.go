package window

import (
	"context"
	"net"
	"time"
)

// Server is a server as a series of steps. The window calls them in the order
// below. It alone knows the drain delay, the ceiling and what a failure leads to.
type Server interface {
	// Listen binds, and returns the address. Its error is a failed start.
	Listen() (net.Addr, error)
	// Serve accepts connections, and returns nil once Drain or Close has stopped
	// that. Any other return is a failure, after which the remaining steps are
	// still called.
	//
	// Requests get their values from ctx, which [Stopping] and [IsStopping]
	// understand, and which carries the logger. It ends just before Close.
	Serve(ctx context.Context) error
	// Retire is called at the signal, and must not block. The server goes on
	// accepting, and asks its clients to move. Drain follows by drainAt.
	Retire(drainAt time.Time)
	// Drain stops accepting, and returns when the work in flight has ended, or
	// promptly after Close. No connection that has no request is waited for
	// beyond latest. Serve runs in another goroutine, and may not have begun.
	Drain(latest time.Time)
	// Close cuts whatever is left, and frees the port. It must not block. It is
	// called once, also if Listen failed or was never called.
	Close()

	// InFlight describes the work that Close would break, or is empty. It is
	// called with the window's lock held, and must be quick.
	InFlight() string
}
