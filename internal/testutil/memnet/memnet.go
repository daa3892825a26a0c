// Package memnet is a network in memory, for tests on testing/synctest's clock,
// which stands still while a goroutine waits on a real socket.
package memnet

import (
	"context"
	"io"
	"net"
	"sync"
)

// Listener is a [net.Listener] that only its own DialContext reaches.
type Listener struct {
	// Pipe makes the two ends of a connection. The default holds one write in
	// each direction; net.Pipe, which holds none, stalls when both ends write.
	Pipe func() (net.Conn, net.Conn)

	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

// Listen returns a listener. Call it inside the bubble that uses it.
func Listen() *Listener {
	return &Listener{Pipe: bufferedPipe, conns: make(chan net.Conn), closed: make(chan struct{})}
}

// Accept waits for a dial.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close refuses further dials, and leaves connections open.
func (l *Listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

// Addr returns a made-up address.
func (*Listener) Addr() net.Addr { return &net.UnixAddr{Net: "memory", Name: "memory"} }

// DialContext waits until the connection is accepted. It fits http.Transport.
func (l *Listener) DialContext(ctx context.Context, _, _ string) (net.Conn, error) {
	client, server := l.Pipe()
	var err error
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		err = net.ErrClosed
	case <-ctx.Done():
		err = ctx.Err()
	}
	client.Close()
	server.Close()
	return nil, &net.OpError{Op: "dial", Net: "memory", Err: err}
}

func bufferedPipe() (net.Conn, net.Conn) {
	client, near := net.Pipe()
	far, server := net.Pipe()
	go forward(far, near)
	go forward(near, far)
	return client, server
}

// forward passes on data, and then the close. Neither copy's error matters: it
// says only that an end has closed.
func forward(dst, src net.Conn) {
	defer dst.Close()
	_, _ = io.Copy(dst, src)
	_, _ = io.Copy(io.Discard, src)
}
