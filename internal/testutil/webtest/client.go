package webtest

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// Client has connections of its own, and never sends a request twice.
type Client struct {
	Protocol
	*http.Transport
}

// NewClient returns a client that speaks nothing but the protocol.
func (p Protocol) NewClient(dial DialFunc) Client {
	var protocols http.Protocols
	protocols.SetHTTP1(!p.HTTP2)
	protocols.SetHTTP2(p.HTTP2 && p.TLS)
	protocols.SetUnencryptedHTTP2(p.HTTP2 && !p.TLS)
	return Client{p, &http.Transport{DialContext: dial, Protocols: &protocols, TLSClientConfig: p.clientTLS()}}
}

// Client returns a new client of the rig's server.
func (r *Rig) Client() Client {
	c := r.NewClient(r.Dial)
	r.T.Cleanup(c.CloseIdleConnections)
	return c
}

// Reply is a reply whose body has not been read, or why there was none.
type Reply struct {
	*http.Response
	Err error
}

// Do sends a request, and returns once the header has come.
func (c Client) Do(req *http.Request) (r Reply) {
	r.Response, r.Err = c.RoundTrip(req) //nolint:bodyclose // Answer closes it.
	return r
}

// Open posts, and returns once the header has come.
func (c Client) Open(path string) Reply {
	req := expect.Must(http.NewRequest(http.MethodPost, c.URL(path), struct{ io.Reader }{strings.NewReader("order")}))
	req.ContentLength = int64(len("order"))
	return c.Do(req)
}

// Post posts, and reads the whole answer.
func (c Client) Post(path string) Answer { return c.Open(path).Answer() }

// PostLater posts in the background.
func (c Client) PostLater(path string) <-chan Answer {
	later := make(chan Answer, 1)
	go func() { later <- c.Post(path) }()
	return later
}

// Answer is a whole reply, or why there was none.
type Answer struct {
	Status int
	Body   string
	Close  bool // The reply retired its HTTP/1 connection.
	Err    error
}

// Answer reads and closes the reply.
func (r Reply) Answer() Answer {
	if r.Err != nil {
		return Answer{Err: r.Err}
	}
	defer r.Body.Close()
	body, err := io.ReadAll(r.Body)
	return Answer{r.StatusCode, string(body), r.Close, err}
}

// Want checks the answer, and returns it.
func (a Answer) Want(t testing.TB, status int, body string) Answer {
	t.Helper()
	if a.Err != nil || a.Status != status || a.Body != body {
		t.Errorf("got %d %.80q (%d bytes), error %v; want %d %.80q", a.Status, a.Body, len(a.Body), a.Err, status, body)
	}
	return a
}

// Wire is a connection that a test writes by hand.
type Wire struct {
	net.Conn
	In *bufio.Reader
	t  testing.TB
}

// RequestStart and RequestEnd together are a POST to /sleep.
const (
	RequestStart = "POST /sleep HTTP/1.1\r\nHost: ser"
	RequestEnd   = "ver\r\nContent-Length: 5\r\n\r\norder"
)

// Connect returns a connection that has said nothing, not even to TLS.
func (r *Rig) Connect() net.Conn {
	c, err := r.Dial(context.Background(), "", "")
	expect.NoError(r.T, err)
	r.T.Cleanup(func() { c.Close() })
	return c
}

// Wire returns a new connection, after its handshake if it has one.
func (r *Rig) Wire() *Wire { return r.WireOn(r.Connect()) }

// WireOn is Wire for a connection that is already made.
func (r *Rig) WireOn(c net.Conn) *Wire {
	if r.TLS {
		secure := tls.Client(c, r.clientTLS())
		expect.NoError(r.T, secure.Handshake())
		c = secure
	}
	return &Wire{c, bufio.NewReader(c), r.T}
}

// PlainWire returns a new connection without TLS, whatever the server speaks.
func (r *Rig) PlainWire() *Wire {
	c := r.Connect()
	return &Wire{c, bufio.NewReader(c), r.T}
}

// Send writes text, or stops the test.
func (w *Wire) Send(text string) *Wire {
	w.t.Helper()
	_, err := io.WriteString(w, text)
	expect.NoError(w.t, err)
	return w
}

// Answer reads the next HTTP/1 reply.
func (w *Wire) Answer() Answer {
	resp, err := http.ReadResponse(w.In, nil) //nolint:bodyclose // Reply.Answer closes it.
	return Reply{resp, err}.Answer()
}

// AwaitClose reads to the end of the connection, and returns how long that took.
func (w *Wire) AwaitClose() time.Duration {
	began := time.Now()
	_, _ = io.Copy(io.Discard, w.In) // Any error is an end.
	w.Close()
	return time.Since(began)
}
