// Package webtest is what the tests of HTTP servers share: a way to start, reach
// and signal a server, over each protocol, on a fake clock or on real sockets.
package webtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
)

const (
	// Ceiling belongs to the default grace period.
	Ceiling = 9 * time.Second
	// Prompt is how long after the last request a server may take to return.
	Prompt = 5 * time.Millisecond
	// AfterGoAway is how long net/http waits for an HTTP/2 client to close.
	AfterGoAway = time.Second
	// Forever outlasts every shutdown.
	Forever = time.Hour
)

// ClearEnv removes the variables that would change a shutdown's limits.
func ClearEnv() {
	for _, name := range []string{"KUBERNETES_SERVICE_HOST", budget.GracePeriodVar, budget.DrainDelayVar} {
		os.Unsetenv(name)
	}
}

// Rig is the surroundings of one server. The test builds the server itself, on
// Listener, and gives it to Launch.
type Rig struct {
	Protocol
	T        testing.TB
	Listener net.Listener
	Dial     DialFunc
	Log      logtest.Log

	Signalled, Exited time.Time
	Done              chan struct{} // It is closed when the server has returned Err.
	Err               error
	cancel            context.CancelFunc
}

// InMemory returns a rig for a fake clock. Call it inside the bubble.
func InMemory(t testing.TB, p Protocol) *Rig {
	listener := memnet.Listen()
	return &Rig{Protocol: p, T: t, Listener: listener, Dial: listener.DialContext, Done: make(chan struct{})}
}

// OnLoopback returns a rig with real sockets.
func OnLoopback(t testing.TB, p Protocol) *Rig {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return &Rig{Protocol: p, T: t, Listener: listener, Dial: DialTo(listener), Done: make(chan struct{})}
}

// EachInMemory runs test for each protocol on a fake clock.
func EachInMemory(t *testing.T, protocols []Protocol, test func(*testing.T, *Rig)) {
	for _, p := range protocols {
		t.Run(p.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, InMemory(t, p)) })
		})
	}
}

// EachOnLoopback runs test for each protocol on real sockets, with a ceiling that
// is out of a busy machine's reach.
func EachOnLoopback(t *testing.T, protocols []Protocol, test func(*testing.T, *Rig)) {
	t.Setenv(budget.GracePeriodVar, "60")
	for _, p := range protocols {
		t.Run(p.Name, func(t *testing.T) { test(t, OnLoopback(t, p)) })
	}
}

// Launch runs start in the background. Signal, or the test's end, calls cancel.
func (r *Rig) Launch(ctx context.Context, cancel context.CancelFunc, start func(context.Context) error) {
	r.cancel = cancel
	go func() {
		defer close(r.Done)
		r.Err = start(ctx)
		r.Exited = time.Now()
	}()
	r.T.Cleanup(func() {
		cancel()
		<-r.Done
	})
}

// Run is Launch with a context of the rig's own.
func (r *Rig) Run(start func(context.Context) error) *Rig {
	ctx, cancel := context.WithCancel(context.Background())
	r.Launch(ctx, cancel, start)
	return r
}

// Signal ends the server's context.
func (r *Rig) Signal() {
	r.Signalled = time.Now()
	r.cancel()
}

// Running reports whether the server has yet to return.
func (r *Rig) Running() bool {
	select {
	case <-r.Done:
		return false
	default:
		return true
	}
}

// Wait returns what the server returned.
func (r *Rig) Wait() error {
	<-r.Done
	return r.Err
}

// WantExit checks that the server returns nil promptly after a time from the signal.
func (r *Rig) WantExit(after time.Duration) {
	r.T.Helper()
	expect.NoError(r.T, r.Wait())
	r.WantTook(after, after+Prompt)
}

// WantExitAfterIdleClient is WantExit where an HTTP/2 client may have no request when
// its GOAWAY comes. Go's client then does not close, and net/http waits for it.
func (r *Rig) WantExitAfterIdleClient(after time.Duration) {
	r.T.Helper()
	most := after + Prompt
	if r.HTTP2 {
		most += AfterGoAway
	}
	expect.NoError(r.T, r.Wait())
	r.WantTook(after, most)
}

// WantTook checks the time from the signal to the server's return.
func (r *Rig) WantTook(least, most time.Duration) {
	r.T.Helper()
	if took := r.Exited.Sub(r.Signalled); took < least || took > most {
		r.T.Errorf("Start returned %v after the signal, want %v to %v", took, least, most)
	}
}

// Pass lets fake time pass, and then lets everything that is due happen.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Say returns a handler that answers with text.
func Say(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
}

// Sleep is the handler of /sleep?for=1s. It answers "slept" unless it is cancelled.
func Sleep(w http.ResponseWriter, req *http.Request) {
	if d, _ := time.ParseDuration(req.URL.Query().Get("for")); sleep.For(req.Context(), d) == nil {
		fmt.Fprint(w, "slept")
	}
}

// TellAbilities is a handler that says what its request and its writer offer.
func TellAbilities(w http.ResponseWriter, req *http.Request) {
	_, flusher := w.(http.Flusher)
	_, notifier := w.(interface{ CloseNotify() <-chan bool })
	_, hijacker := w.(http.Hijacker)
	_, readerFrom := w.(io.ReaderFrom)
	_, pusher := w.(http.Pusher)
	control, soon := http.NewResponseController(w), time.Now().Add(time.Second)
	err := errors.Join(control.SetReadDeadline(soon), control.SetWriteDeadline(soon), control.EnableFullDuplex())
	fmt.Fprint(w, req.ProtoMajor == 2, req.TLS != nil, flusher, notifier, hijacker, readerFrom, pusher, err)
}

// Abilities returns what TellAbilities says under net/http alone.
func (p Protocol) Abilities() string {
	return fmt.Sprint(p.HTTP2, p.TLS, true, true, !p.HTTP2, !p.HTTP2, p.HTTP2, nil)
}
