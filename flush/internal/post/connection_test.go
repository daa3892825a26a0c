package post

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

// mutableConn drops what is written to it once it is muted, as a lost route does.
type mutableConn struct {
	net.Conn
	muted atomic.Bool
}

func (c *mutableConn) Write(p []byte) (int, error) {
	if c.muted.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// serveHTTP2 returns a transport to handler, and the connections that it dials.
func serveHTTP2(t *testing.T, handler http.HandlerFunc) (*http.Transport, <-chan *mutableConn) {
	protocols := &http.Protocols{}
	protocols.SetUnencryptedHTTP2(true)
	listener, server := memnet.Listen(), &http.Server{Handler: handler, Protocols: protocols}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	conns := make(chan *mutableConn, 10)
	return &http.Transport{Protocols: protocols, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		inner, err := listener.DialContext(ctx, network, address)
		conn := &mutableConn{Conn: inner}
		conns <- conn
		return conn, err
	}}, conns
}

func postWithin(limit time.Duration, e *Endpoint) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	_, err := e.Post(ctx, []byte("{}"))
	synctest.Wait()
	return err
}

func TestASilentConnectionIsReplaced(t *testing.T) {
	for name, c := range map[string]struct {
		client   func(*http.Transport) *http.Client
		timeouts int
	}{
		"the attempt's timeout": {func(t *http.Transport) *http.Client { return &http.Client{Transport: t} }, 1},
		"the client's timeout":  {func(t *http.Transport) *http.Client { return &http.Client{Transport: t, Timeout: time.Second} }, 1},
		"a wrapped transport":   {func(t *http.Transport) *http.Client { return &http.Client{Transport: sinktest.Transport(t.RoundTrip)} }, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			transport, conns := serveHTTP2(t, func(http.ResponseWriter, *http.Request) {})
			e := endpoint(t, "http://h.invalid", nil, c.client(transport))
			expect.NoError(t, postWithin(time.Minute, e))
			(<-conns).muted.Store(true)
			timeouts := 0
			for timeouts < 5 && postWithin(time.Minute, e) != nil {
				timeouts++
			}
			expect.Equal(t, name+": requests that timed out", timeouts, c.timeouts)
		})
	}
}

func TestATimeoutSparesOtherRequestsOnTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, conns := serveHTTP2(t, func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) })
		e := endpoint(t, "http://h.invalid", nil, &http.Client{Transport: transport})
		patient := make(chan error)
		go func() {
			_, err := e.Post(t.Context(), nil)
			patient <- err
		}()
		synctest.Wait()
		expect.Error(t, postWithin(time.Second, e), "deadline exceeded")
		expect.Equal(t, "connections", len(conns), 1)
		expect.Error(t, postWithin(time.Second, e), "deadline exceeded")
		expect.NoError(t, <-patient)
		time.Sleep(time.Minute) // for the other handlers
	})
}
