package httpdrain_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
)

// These tests need the kernel's buffers and resets, so they use real sockets.
// None of them depends on how long anything takes.

func TestTheBacklogIsServed(t *testing.T) {
	onLoopback(t, []webtest.Protocol{webtest.HTTP1}, func(t *testing.T, r *rig) {
		var wires []*webtest.Wire
		for range 100 {
			wires = append(wires, r.Wire().Send(webtest.RequestStart+webtest.RequestEnd))
		}
		r.start().Signal()
		expect.NoError(t, r.Wait())
		for _, w := range wires {
			w.Answer().Want(t, 200, "slept")
		}
	})
}

func TestARequestInTheKernelIsServed(t *testing.T) {
	onLoopback(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		r.start()
		var wires []*webtest.Wire
		for range 50 {
			w := r.Wire()
			w.Send(webtest.RequestStart+webtest.RequestEnd).Answer().Want(t, 200, "slept")
			wires = append(wires, w)
		}
		time.Sleep(10 * time.Millisecond) // so that the drain would not wait for them
		for _, w := range wires {
			w.Send(webtest.RequestStart + webtest.RequestEnd)
		}
		r.Signal()
		for _, w := range wires {
			w.Answer().Want(t, 200, "slept")
		}
		expect.NoError(t, r.Wait())
	})
}

func TestAFileReachesASlowReader(t *testing.T) {
	dir, body := t.TempDir(), strings.Repeat("0123456789abcdef", 384<<10)
	webtest.WriteFile(t, dir, "big", body)
	onLoopback(t, webtest.All, func(t *testing.T, r *rig) {
		r.handle("/big", func(w http.ResponseWriter, req *http.Request) { http.ServeFile(w, req, filepath.Join(dir, "big")) })
		resp := r.start().Client().Open("/big")
		expect.NoError(t, resp.Err)
		r.Signal()
		resp.Body = slowBody{resp.Body, 128 << 10, 100 * time.Microsecond}
		resp.Answer().Want(t, 200, body)
		expect.NoError(t, r.Wait())
	})
}

func TestAnUnreadBodyDoesNotCostTheReply(t *testing.T) {
	const size = 200 << 10
	onLoopback(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		entered := make(chan struct{})
		r.handle("/refuse", func(w http.ResponseWriter, _ *http.Request) {
			r.Signal()
			close(entered)
			http.Error(w, "no", http.StatusForbidden)
		})
		w := r.start().Wire().Send(fmt.Sprintf("POST /refuse HTTP/1.1\r\nHost: server\r\nContent-Length: %d\r\n\r\n", size))
		<-entered
		for range size >> 10 {
			w.Send(strings.Repeat("x", 1<<10))
		}
		w.Answer().Want(t, 403, "no\n")
		expect.NoError(t, r.Wait())
	})
}

func TestHTTP2RepliesSurviveAnImmediateHangUp(t *testing.T) {
	onLoopback(t, webtest.HTTP2Only, func(t *testing.T, r *rig) {
		const clients = 40
		var entered sync.WaitGroup
		entered.Add(clients)
		release := make(chan struct{})
		r.handle("/{size}", func(w http.ResponseWriter, req *http.Request) {
			entered.Done()
			<-release
			fmt.Fprintf(w, "%"+req.PathValue("size")+"s", "")
		})
		r.start()
		var answers []<-chan webtest.Answer
		for i := range clients {
			answers = append(answers, r.Client().PostLater(fmt.Sprint("/", 1+i*512)))
		}
		entered.Wait()
		r.Signal()
		close(release)
		for i, later := range answers {
			(<-later).Want(t, 200, strings.Repeat(" ", 1+i*512))
		}
		expect.NoError(t, r.Wait())
	})
}
