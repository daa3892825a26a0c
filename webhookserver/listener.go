package webhookserver

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// listener accepts its backlog before it closes. The kernel would reset those
// connections, whose clients may have sent a request already.
type listener struct {
	net.Listener
	stopped, closed atomic.Bool
	emptying        bool // only Accept uses it
}

// stop makes Accept fail once the backlog is empty.
func (l *listener) stop() {
	l.stopped.Store(true)
	if tcp, ok := l.Listener.(*net.TCPListener); !ok || tcp.SetDeadline(time.Now()) != nil {
		l.Close()
	}
}

func (l *listener) Accept() (net.Conn, error) {
	if !l.emptying {
		c, err := l.Listener.Accept()
		tcp, ok := l.Listener.(*net.TCPListener)
		if !ok || !l.stopped.Load() || !errors.Is(err, os.ErrDeadlineExceeded) {
			return c, err
		}
		l.emptying = true
		_ = tcp.SetDeadline(time.Now().Add(patience)) // against an endless backlog; Accept reports a closed listener
	}
	if readable(l.Listener.(*net.TCPListener)) {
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

// trackingListener gives net/http connections that the drain can observe.
type trackingListener struct {
	net.Listener
	drain *drain
	tls   *tls.Config
}

func (l trackingListener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := newConn(raw, l.drain, l.tls)
	l.drain.add(c)
	if c.tls != nil {
		return c.tls, nil
	}
	return c, nil
}

// connOf undoes what trackingListener wrapped.
func connOf(c net.Conn) *conn {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return c.(*conn)
}
