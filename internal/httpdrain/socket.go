package httpdrain

import (
	"crypto/tls"
	"errors"
	"net"
	"syscall"
	"time"
)

// socket is the layer beneath TLS. It makes the close gentle, and tells when an
// HTTP/2 connection has written everything.
type socket struct {
	net.Conn
	conn *conn
}

func (s socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if s.conn.closing.Load() { // What comes now could not be answered.
		return 0, net.ErrClosed
	}
	return n, err
}

func (s socket) Write(p []byte) (int, error) {
	c := s.conn
	if !c.isHTTP2.Load() {
		return s.Conn.Write(p)
	}
	c.mu.Lock()
	c.http2.writing, c.http2.flushed = true, true
	c.mu.Unlock()

	n, err := s.Conn.Write(p)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.http2.writing = false
	if c.draining() {
		c.http2.wroteAt = time.Now()
		c.review()
	}
	return n, err
}

func (s socket) Close() error {
	s.conn.close()
	return nil
}

// NetConn and SyscallConn are for a program that looks beneath a *tls.Conn.
func (s socket) NetConn() net.Conn { return s.Conn }

func (s socket) SyscallConn() (syscall.RawConn, error) {
	if s.conn.kernel == nil {
		return nil, errors.ErrUnsupported
	}
	return s.conn.kernel.SyscallConn()
}

func (c *conn) hasSocketBeneathTLS() bool {
	secure, ok := c.public.(*tls.Conn)
	if ok {
		_, ok = secure.NetConn().(socket)
	}
	return ok
}

// kernelSocket finds the socket of a connection, or returns nil.
func kernelSocket(nc net.Conn) syscall.Conn {
	switch nc := nc.(type) {
	case syscall.Conn:
		if !isShut(nc) { // A wrapper can have the method and no socket.
			return nc
		}
	case interface{ NetConn() net.Conn }:
		return kernelSocket(nc.NetConn())
	}
	return nil
}

// isShut reports whether a socket has been closed. It makes no system call.
func isShut(kernel syscall.Conn) bool {
	if kernel == nil {
		return false
	}
	raw, err := kernel.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

func closeWrite(nc net.Conn) error {
	if half, ok := nc.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
