package webhookserver

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// drain knows a server's connections and running handlers, and waits for them.
//
// http.Server.Shutdown cannot do this job. It closes connections on which a
// request is arriving, drops requests that it has just read, polls for the end,
// and forgets hijacked connections.
//
// Locks are taken in the order window, drain, conn.
type drain struct {
	live     context.Context // of requests; its end cuts them
	mux      *http.ServeMux
	stopping func() bool // whether the signal has come

	// expecting counts, once run has begun, the connections that may yet bring
	// a request which Shutdown would drop.
	expecting atomic.Int64
	changed   chan struct{}

	mu      sync.Mutex
	conns   map[*conn]struct{}
	replies map[*reply]struct{} // one for each running handler
}

func newDrain(live context.Context, mux *http.ServeMux, stopping func() bool) *drain {
	return &drain{
		live: live, mux: mux, stopping: stopping, changed: make(chan struct{}, 1),
		conns: map[*conn]struct{}{}, replies: map[*reply]struct{}{},
	}
}

type connKey struct{}

func (d *drain) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	rep := &reply{ResponseWriter: w, conn: r.Context().Value(connKey{}).(*conn), target: targetOf(r)}
	d.mu.Lock()
	d.replies[rep] = struct{}{}
	d.mu.Unlock()
	defer d.forget(func() { delete(d.replies, rep) })

	rep.conn.beginRequest(rep.target)
	if r.ProtoMajor == 2 && rep.conn.isHTTP2() {
		d.mux.ServeHTTP(http2Reply{rep}, r)
	} else {
		d.mux.ServeHTTP(http1Reply{rep}, r)
	}
	rep.commit()
}

func (d *drain) add(c *conn) {
	d.mu.Lock()
	d.conns[c] = struct{}{}
	d.mu.Unlock()
	if d.isCut() { // closeAll may have passed
		c.drop()
	}
}

// forget applies a removal, and wakes run if that was the last.
func (d *drain) forget(remove func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	remove()
	if len(d.conns)+len(d.replies) == 0 {
		d.wake()
	}
}

func (d *drain) wake() {
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

func (d *drain) empty() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.conns)+len(d.replies) == 0
}

func (d *drain) connections() []*conn {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.conns))
}

// run follows the last accept. It returns when every connection has closed and
// every handler has returned, or at the cut. No connection without a request is
// kept beyond latest.
func (d *drain) run(latest time.Time, server *http.Server) {
	for _, c := range d.connections() {
		c.startDrain(latest)
	}
	if d.await(func() bool { return d.expecting.Load() == 0 }) {
		d.goAway(server)
		d.await(d.empty)
	}
}

func (d *drain) await(done func() bool) bool {
	for !done() {
		select {
		case <-d.changed:
		case <-d.live.Done():
			return false
		}
	}
	return true
}

// goAway retires the HTTP/2 connections that no reply has. Shutdown is net/http's
// only way to do that, and is harmless now that no request is expected.
func (d *drain) goAway(server *http.Server) {
	conns := slices.DeleteFunc(d.connections(), func(c *conn) bool { return !c.isHTTP2() })
	if len(conns) == 0 {
		return
	}
	for _, c := range conns {
		c.expectGoAway()
	}
	ended, end := context.WithCancel(context.Background())
	end()
	_ = server.Shutdown(ended) // it only says that it did not wait
}

// isCut reports whether live has ended. Unlike Err, Cause waits until the end has
// reached every request, which a closed connection would cancel without a cause.
func (d *drain) isCut() bool { return context.Cause(d.live) != nil }

// closeAll closes every connection, once live has ended.
func (d *drain) closeAll() {
	if !d.isCut() {
		return
	}
	for _, c := range d.connections() {
		c.drop()
	}
}
