package grpcdrain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"runtime/pprof"
	"sync"
	"time"
)

// connLabel is the key of the pprof label that names a connection.
const connLabel = "lastcall.grpc"

// labellingListener labels the goroutine that calls Accept. That goroutine goes on
// to start the one for the connection, which keeps the label.
type labellingListener struct {
	net.Listener
	labels context.Context // It has the labels that the goroutine had before.
	conns  *connTable
}

func (l labellingListener) Accept() (net.Conn, error) {
	pprof.SetGoroutineLabels(l.labels)
	nc, err := l.Listener.Accept()
	if err == nil {
		pprof.SetGoroutineLabels(pprof.WithLabels(l.labels, pprof.Labels(connLabel, l.conns.add(nc))))
	}
	return nc, err
}

// connTable holds the connections that may be open, by label. The label of a closed
// one is used again, so that a continuous profiler does not meet ever more of them.
type connTable struct {
	mu    sync.Mutex
	conns map[string]net.Conn
	free  []string
	// sweepAt is the size at which to look for closed connections. It doubles, so
	// the looking costs a constant per connection.
	sweepAt int
}

// add returns the connection's label, which no other server's has.
func (t *connTable) add(nc net.Conn) (label string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.conns) >= t.sweepAt {
		t.sweep()
	}
	if last := len(t.free) - 1; last >= 0 {
		label, t.free = t.free[last], t.free[:last]
	} else {
		label = fmt.Sprintf("%p/%d", t, len(t.conns))
	}
	t.conns[label] = nc
	return label
}

// open returns the open connections by label.
func (t *connTable) open() map[string]net.Conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweep()
	return maps.Clone(t.conns)
}

func (t *connTable) sweep() {
	open := map[string]net.Conn{}
	for label, nc := range t.conns {
		if isClosed(nc) {
			t.free = append(t.free, label)
		} else {
			open[label] = nc
		}
	}
	t.conns, t.sweepAt = open, 2*len(open)
}

// isClosed asks in the one way that any kind of connection answers without I/O. A
// gRPC server limits its writes only in the handshake, where reads are limited too.
func isClosed(nc net.Conn) bool {
	err := nc.SetWriteDeadline(time.Time{})
	return errors.Is(err, net.ErrClosed) || errors.Is(err, io.ErrClosedPipe)
}
