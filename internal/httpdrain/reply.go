package httpdrain

import (
	"bufio"
	"io"
	"net"
	"net/http"
)

// reply decides whether to retire the connection as late as net/http allows:
// when the header is written. HTTP/2 turns "Connection: close" into GOAWAY.
type reply struct {
	http.ResponseWriter
	conn    *conn
	request *http.Request // Only its handler may read it.
	target  target
	// header is nil until the handler asks for it. Asking makes net/http copy it.
	header                     http.Header
	http2, committed, hijacked bool
}

func (r *reply) Header() http.Header {
	header := r.ResponseWriter.Header()
	if r.header == nil {
		r.header = header
	}
	return header
}

// commit is called before every write, and acts before the first.
func (r *reply) commit(status int) {
	if r.committed {
		return
	}
	r.committed = true
	switch c := r.conn; {
	case c.server.stopping() && (!r.http2 || c.replyBringsGoAway()):
		r.Header().Set("Connection", "close")
	case r.http2:
	case len(r.header["Content-Length"]) > 0 || r.target.method == http.MethodHead ||
		status == http.StatusNoContent || status == http.StatusNotModified:
		c.become(answered)
	default:
		c.become(streaming)
	}
}

func (r *reply) WriteHeader(status int) {
	switch {
	case status == http.StatusSwitchingProtocols: // It needs "Connection: Upgrade".
		r.committed = true
	case status >= http.StatusOK:
		r.commit(status)
	}
	r.ResponseWriter.WriteHeader(status)
}

func (r *reply) Write(p []byte) (int, error) {
	r.commit(http.StatusOK)
	return r.ResponseWriter.Write(p)
}

func (r *reply) WriteString(s string) (int, error) {
	r.commit(http.StatusOK)
	return io.WriteString(r.ResponseWriter, s)
}

func (r *reply) Flush() { _ = r.FlushError() }

func (r *reply) FlushError() error {
	r.commit(http.StatusOK)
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

// Hijack returns the type that net/http alone would, unless the connection's
// close could then not be noticed.
func (r http1Reply) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	nc, buffered, err := r.ResponseWriter.(http.Hijacker).Hijack()
	if err != nil {
		return nil, nil, err
	}
	r.committed, r.hijacked = true, true
	c := r.conn
	if r.request.Header.Get("Upgrade") == "h2c" {
		c.mu.Lock()
		r.target.method = methodH2C
		c.mu.Unlock()
	}
	if c.kernel != nil || c.hasSocketBeneathTLS() {
		nc = c.public
	}
	return nc, buffered, nil
}

func (r http1Reply) ReadFrom(src io.Reader) (int64, error) {
	if _, direct := r.conn.public.(io.ReaderFrom); !direct {
		return io.Copy(r.reply, src)
	}
	return r.ResponseWriter.(io.ReaderFrom).ReadFrom(replyBody{src, r.reply})
}

// replyBody lets the header wait for the source's first byte, and leaves the size
// of each read to net/http.
type replyBody struct {
	io.Reader
	reply *reply
}

func (b replyBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if n > 0 {
		b.reply.commit(http.StatusOK)
	}
	return n, err
}

func (r http2Reply) Push(target string, opts *http.PushOptions) error {
	if pusher, ok := r.ResponseWriter.(http.Pusher); ok {
		return pusher.Push(target, opts)
	}
	return http.ErrNotSupported
}
