//go:build linux || darwin

package check

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"syscall"

	"golang.org/x/net/http2"
)

// conn is one connection, with one request at a time. It stands in for http.Client,
// which would hide a failure by sending the request again.
type conn interface {
	// exchange sends req, and reads the whole answer.
	exchange(req *http.Request) (status int, err error)
	// dismissed reports whether the server has told the client to close.
	dismissed() bool
	// closed reports whether the server has closed the connection while it was idle.
	closed() bool
	Close() error
}

// errTurnedAway means that a gRPC call crossed the server's GOAWAY. The server has
// promised not to act on it, and every gRPC client then takes it elsewhere.
var errTurnedAway = errors.New("the server sent GOAWAY")

func (t target) dialTCP(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", t.address)
}

// dial speaks HTTP/1.1 also over TLS. It is the harder protocol to stop well,
// because only an answer can tell the client to close.
func (t target) dial(ctx context.Context) (conn, error) {
	socket, err := t.dialTCP(ctx)
	if err != nil {
		return nil, err
	}
	stream := socket
	switch t.scheme {
	case "grpc":
		cc, err := new(http2.Transport).NewClientConn(socket)
		return grpcConn{cc}, err
	case "https":
		host, _, _ := net.SplitHostPort(t.address)
		secure := tls.Client(socket, &tls.Config{ServerName: host, InsecureSkipVerify: t.insecure, NextProtos: []string{"http/1.1"}})
		if err := secure.HandshakeContext(ctx); err != nil {
			socket.Close()
			return nil, err
		}
		stream = secure
	}
	return &httpConn{Conn: stream, socket: socket.(*net.TCPConn), reader: bufio.NewReader(stream)}, nil
}

type httpConn struct {
	net.Conn
	socket      *net.TCPConn
	reader      *bufio.Reader
	toldToClose bool
}

func (c *httpConn) exchange(req *http.Request) (int, error) {
	defer context.AfterFunc(req.Context(), func() { c.socket.Close() })()

	// A server may answer before it has read the body. A write that fails needs no
	// error of its own, because the read then fails too.
	written := make(chan struct{})
	go func() {
		defer close(written)
		_ = req.Write(c.Conn)
	}()
	resp, err := http.ReadResponse(c.reader, req)
	for err == nil && resp.StatusCode < http.StatusOK && resp.StatusCode != http.StatusSwitchingProtocols {
		resp, err = http.ReadResponse(c.reader, req) // That was an interim answer.
	}
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return 0, err
	}
	if c.toldToClose = resp.Close || req.Close; !c.toldToClose {
		<-written
	}
	return resp.StatusCode, nil
}

func (c *httpConn) dismissed() bool { return c.toldToClose }

// closed looks into the socket, where an idle connection that is open has nothing to read.
func (c *httpConn) closed() bool {
	raw, err := c.socket.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { _, _, err = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK) })
	}
	return !errors.Is(err, syscall.EAGAIN)
}

type grpcConn struct{ *http2.ClientConn }

// exchange takes any answer of the server as a success, even "unimplemented".
func (c grpcConn) exchange(req *http.Request) (int, error) {
	resp, err := c.RoundTrip(req)
	if err != nil {
		// A call that the server took ends with one of these two errors, if it breaks.
		_, cut := errors.AsType[http2.GoAwayError](err)
		reset, wasReset := errors.AsType[http2.StreamError](err)
		if taken := cut || wasReset && reset.Code != http2.ErrCodeRefusedStream; !taken && c.dismissed() && req.Context().Err() == nil {
			return 0, errTurnedAway
		}
		return 0, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return http.StatusOK, err
}

func (c grpcConn) dismissed() bool { return c.State().Closing }
func (c grpcConn) closed() bool    { return c.State().Closed }
