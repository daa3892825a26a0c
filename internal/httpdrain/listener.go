package httpdrain

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/kernel"
)

// kernelListener is a TCP or Unix listener, whose backlog can be seen.
type kernelListener interface {
	syscall.Conn
	SetDeadline(time.Time) error
}

// listener accepts its backlog before it closes. The kernel would reset those
// connections, whose clients may have sent a request already.
type listener struct {
	net.Listener
	stopped, closed atomic.Bool
	emptying        bool // Only Accept uses it.
}

// stop makes Accept fail once the backlog is empty.
func (l *listener) stop() {
	l.stopped.Store(true)
	if socket, ok := l.Listener.(kernelListener); !ok || socket.SetDeadline(time.Now()) != nil {
		l.Close()
	}
}

func (l *listener) Accept() (net.Conn, error) {
	socket, _ := l.Listener.(kernelListener)
	if !l.emptying {
		c, err := l.Listener.Accept()
		if socket == nil || !l.stopped.Load() || !errors.Is(err, os.ErrDeadlineExceeded) {
			return c, err
		}
		l.emptying = true
		// The deadline ends a backlog that keeps filling. If it cannot be set, Accept fails too.
		_ = socket.SetDeadline(time.Now().Add(newConnWait))
	}
	if kernel.Readable(socket) {
		if c, err := l.Listener.Accept(); err == nil {
			return c, nil
		}
	}
	l.Close()
	return nil, net.ErrClosed
}

func (l *listener) Close() error {
	if l.closed.Swap(true) {
		return nil
	}
	return l.Listener.Close()
}

// handoff is the listener that net/http sees. It yields the connections that
// are ready to be served, and stays open until Shutdown or Close.
type handoff struct {
	net.Listener
	ready     chan accepted
	closeOnce sync.Once
	closed    chan struct{}
}

type accepted struct {
	conn net.Conn
	err  error
}

func newHandoff(l net.Listener) *handoff {
	return &handoff{Listener: l, ready: make(chan accepted), closed: make(chan struct{})}
}

// offer reports whether net/http took a.
func (h *handoff) offer(a accepted) bool {
	select {
	case h.ready <- a:
		return true
	case <-h.closed:
		return false
	}
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case a := <-h.ready:
		return a.conn, a.err
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handoff) Close() error {
	h.closeOnce.Do(func() { close(h.closed) })
	return h.Listener.Close()
}
