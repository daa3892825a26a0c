package webhookserver

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
)

// reply decides whether to retire the connection as late as net/http allows:
// when the header is written. HTTP/2 turns "Connection: close" into GOAWAY.
type reply struct {
	http.ResponseWriter
	conn      *conn
	target    target
	committed bool
}

func (r *reply) commit() {
	if r.committed {
		return
	}
	r.committed = true
	if r.conn.drain.stopping() {
		r.Header().Set("Connection", "close")
		r.conn.retire()
	}
}

func (r *reply) WriteHeader(status int) {
	switch {
	case status == http.StatusSwitchingProtocols: // needs "Connection: Upgrade"
		r.committed = true
	case status >= http.StatusOK:
		r.commit()
	}
	r.ResponseWriter.WriteHeader(status)
}

func (r *reply) Write(p []byte) (int, error) {
	r.commit()
	return r.ResponseWriter.Write(p)
}

func (r *reply) WriteString(s string) (int, error) {
	r.commit()
	return io.WriteString(r.ResponseWriter, s)
}

func (r *reply) Flush() { _ = r.FlushError() }

func (r *reply) FlushError() error {
	r.commit()
	return http.NewResponseController(r.ResponseWriter).Flush()
}

// CloseNotify is deprecated, but frameworks still assert that it is there.
func (r *reply) CloseNotify() <-chan bool {
	return r.ResponseWriter.(interface{ CloseNotify() <-chan bool }).CloseNotify()
}

// Unwrap is for [http.ResponseController].
func (r *reply) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// Each protocol's writer has the optional methods of net/http's own, no more.
// Being one pointer wide, neither costs an allocation.
type (
	http1Reply struct{ *reply }
	http2Reply struct{ *reply }
)

func (r http1Reply) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.committed = true
	return r.ResponseWriter.(http.Hijacker).Hijack()
}

func (r http1Reply) ReadFrom(src io.Reader) (int64, error) {
	var first int64
	if !r.committed { // the header waits for the source's first byte
		var err error
		if first, err = io.CopyN(r.reply, src, 1); errors.Is(err, io.EOF) {
			return first, nil
		} else if err != nil {
			return first, err
		}
	}
	rest, err := r.ResponseWriter.(io.ReaderFrom).ReadFrom(src)
	return first + rest, err
}

func (r http2Reply) Push(target string, opts *http.PushOptions) error {
	return r.ResponseWriter.(http.Pusher).Push(target, opts)
}
