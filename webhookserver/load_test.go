package webhookserver_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

func TestNoKeptAliveConnectionBreaks(t *testing.T) {
	t.Setenv(window.DrainDelayVar, "1")
	inMemory(t, http1Only, func(t *testing.T, r *rig) {
		load := keepAlive(t, r.protocol, r.start().dial, 32)
		r.signal()
		if broken := load.wait(); broken > 0 {
			t.Errorf("%d requests broke", broken)
		}
		r.wantExit(time.Second)
	})
}

// A request that crosses a GOAWAY is refused unread, and the client sends it to
// the next replica. None may fail, and none may be handled twice.
func TestNoHTTP2StreamBreaksOrRepeats(t *testing.T) {
	onLoopback(t, http2Only, func(t *testing.T, old *rig) {
		listener, dial := loopback(t)
		next := newRig(t, old.protocol, listener, dial)
		var handled, answered atomic.Int64
		for _, r := range []*rig{old, next} {
			r.handle("/", func(http.ResponseWriter, *http.Request) { handled.Add(1) })
			r.start()
		}
		var service atomic.Pointer[rig]
		service.Store(old)

		var clients, warm sync.WaitGroup
		for range 8 {
			c := client{old.protocol, old.transport(func(ctx context.Context, network, addr string) (net.Conn, error) {
				return service.Load().dial(ctx, network, addr)
			})}
			defer c.CloseIdleConnections()
			c.post("/sleep").want(t, 200, "slept")
			for range 4 {
				warm.Add(1)
				clients.Go(func() {
					inStride := sync.OnceFunc(warm.Done)
					for last := false; !last; inStride() {
						last = !old.running()
						req, _ := http.NewRequest(http.MethodPost, c.url("/"), strings.NewReader("order"))
						answerOf(c.RoundTrip(req)).want(t, 200, "")
						answered.Add(1)
					}
				})
			}
		}
		warm.Wait()
		service.Store(next)
		old.signal()
		clients.Wait()
		expect.NoError(t, old.wait())
		if handled.Load() != answered.Load() {
			t.Errorf("%d requests were handled %d times", answered.Load(), handled.Load())
		}
	})
}

func (r *rig) running() bool {
	select {
	case <-r.done:
		return false
	default:
		return true
	}
}

// load is clients that each POST back to back on one connection until it is
// retired or breaks, and then go to another replica.
type load struct {
	clients sync.WaitGroup
	broken  atomic.Int64
}

// keepAlive returns once every client is in its stride.
func keepAlive(t testing.TB, p protocol, dial dialFunc, clients int) *load {
	l, r := &load{}, &rig{protocol: p, t: t, dial: dial}
	wires := make([]*wire, clients)
	for i := range wires {
		wires[i] = r.wire()
	}
	var warm sync.WaitGroup
	for _, w := range wires {
		warm.Add(1)
		l.clients.Go(func() {
			inStride := sync.OnceFunc(warm.Done)
			defer inStride()
			defer w.Close()
			for sent := 1; ; sent++ {
				_, err := io.WriteString(w, requestStart+requestEnd)
				a := w.answer()
				if errors.Join(err, a.err) != nil || a.body != "slept" {
					l.broken.Add(1)
					return
				}
				if a.close {
					return
				}
				if sent == 5 {
					inStride()
				}
			}
		})
	}
	warm.Wait()
	return l
}

func (l *load) wait() int64 {
	l.clients.Wait()
	return l.broken.Load()
}
