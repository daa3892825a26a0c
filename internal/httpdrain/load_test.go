package httpdrain_test

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
)

func TestNoKeptAliveConnectionBreaks(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "1")
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		load := r.start().KeepAlive(32)
		r.Signal()
		if broken := load.Wait(); broken > 0 {
			t.Errorf("%d requests broke", broken)
		}
		r.WantExit(time.Second)
	})
}

// A request that crosses a GOAWAY is refused unread, and the client sends it to
// the next replica. None may fail, and none may be handled twice.
func TestNoHTTP2StreamBreaksOrRepeats(t *testing.T) {
	onLoopback(t, webtest.HTTP2Only, func(t *testing.T, old *rig) {
		next := newRig(webtest.OnLoopback(t, old.Protocol))
		var handled, answered atomic.Int64
		for _, r := range []*rig{old, next} {
			r.handle("/", func(http.ResponseWriter, *http.Request) { handled.Add(1) })
			r.start()
		}
		var service atomic.Pointer[rig]
		service.Store(old)

		var clients, warm sync.WaitGroup
		for range 8 {
			c := old.NewClient(func(ctx context.Context, network, addr string) (net.Conn, error) {
				return service.Load().Dial(ctx, network, addr)
			})
			defer c.CloseIdleConnections()
			c.Post("/sleep").Want(t, 200, "slept")
			for range 4 {
				warm.Add(1)
				clients.Go(func() {
					inStride := sync.OnceFunc(warm.Done)
					for last := false; !last; inStride() {
						last = !old.Running()
						req, _ := http.NewRequest(http.MethodPost, c.URL("/"), strings.NewReader("order"))
						c.Do(req).Answer().Want(t, 200, "")
						answered.Add(1)
					}
				})
			}
		}
		warm.Wait()
		service.Store(next)
		old.Signal()
		clients.Wait()
		expect.NoError(t, old.Wait())
		if handled.Load() != answered.Load() {
			t.Errorf("%d requests were handled %d times", answered.Load(), handled.Load())
		}
	})
}
