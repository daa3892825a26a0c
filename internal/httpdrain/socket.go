package httpdrain

import (
	"crypto/tls"
	"errors"
	"net"
	"syscall"
)

// socket is the layer beneath TLS. It makes the close gentle.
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

func closeWrite(nc net.Conn) error {
	if half, ok := nc.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
