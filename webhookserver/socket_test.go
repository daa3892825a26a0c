package webhookserver_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// These tests need the kernel's buffers and resets, so they use real sockets.
// None of them depends on how long anything takes.

func TestTheBacklogIsServed(t *testing.T) {
	onLoopback(t, []protocol{http1Plain}, func(t *testing.T, r *rig) {
		var wires []*wire
		for range 100 {
			wires = append(wires, r.wire().send(requestStart+requestEnd))
		}
		r.start().signal()
		expect.NoError(t, r.wait())
		for _, w := range wires {
			w.answer().want(t, 200, "slept")
		}
	})
}

func TestARequestInTheKernelIsServed(t *testing.T) {
	onLoopback(t, http1Only, func(t *testing.T, r *rig) {
		r.start()
		var wires []*wire
		for range 50 {
			w := r.wire()
			w.send(requestStart+requestEnd).answer().want(t, 200, "slept")
			wires = append(wires, w)
		}
		time.Sleep(10 * time.Millisecond) // so that the drain would not wait for them
		for _, w := range wires {
			w.send(requestStart + requestEnd)
		}
		r.signal()
		for _, w := range wires {
			w.answer().want(t, 200, "slept")
		}
		expect.NoError(t, r.wait())
	})
}

func TestAReplyInTheKernelOutlivesLateInput(t *testing.T) {
	body := strings.Repeat("x", 1<<20)
	onLoopback(t, http1Only, func(t *testing.T, r *rig) {
		entered := make(chan struct{})
		r.handle("/big", func(w http.ResponseWriter, _ *http.Request) {
			close(entered)
			fmt.Fprint(w, body)
		})
		w := r.start().wire().send("GET /big HTTP/1.1\r\nHost: server\r\n\r\n")
		<-entered
		r.signal()
		select {
		case <-r.done:
			t.Error("Start returned with a reply unsent")
		case <-time.After(100 * time.Millisecond):
		}
		w.send("\r\n") // a closed socket would answer with a reset
		w.answer().want(t, 200, body)
		w.Close()
		expect.NoError(t, r.wait())
	})
}

func TestAFileReachesASlowReader(t *testing.T) {
	dir, body := t.TempDir(), strings.Repeat("0123456789abcdef", 384<<10)
	writeFile(t, dir, "big", body)
	onLoopback(t, allProtocols, func(t *testing.T, r *rig) {
		r.handle("/big", func(w http.ResponseWriter, req *http.Request) { http.ServeFile(w, req, filepath.Join(dir, "big")) })
		resp, err := r.start().client().open("/big")
		expect.NoError(t, err)
		r.signal()
		resp.Body = slowBody{resp.Body, 128 << 10, 100 * time.Microsecond}
		answerOf(resp, nil).want(t, 200, body)
		expect.NoError(t, r.wait())
	})
}

func TestAnUnreadBodyDoesNotCostTheReply(t *testing.T) {
	const size = 200 << 10
	onLoopback(t, http1Only, func(t *testing.T, r *rig) {
		entered := make(chan struct{})
		r.handle("/refuse", func(w http.ResponseWriter, _ *http.Request) {
			r.signal()
			close(entered)
			http.Error(w, "no", http.StatusForbidden)
		})
		w := r.start().wire().send(fmt.Sprintf("POST /refuse HTTP/1.1\r\nHost: server\r\nContent-Length: %d\r\n\r\n", size))
		<-entered
		for range size >> 10 {
			w.send(strings.Repeat("x", 1<<10))
		}
		w.answer().want(t, 403, "no\n")
		expect.NoError(t, r.wait())
	})
}

func TestHTTP2RepliesSurviveAnImmediateHangUp(t *testing.T) {
	onLoopback(t, http2Only, func(t *testing.T, r *rig) {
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
		var answers []<-chan answer
		for i := range clients {
			answers = append(answers, r.client().postLater(fmt.Sprint("/", 1+i*512)))
		}
		entered.Wait()
		r.signal()
		close(release)
		for i, later := range answers {
			(<-later).want(t, 200, strings.Repeat(" ", 1+i*512))
		}
		expect.NoError(t, r.wait())
	})
}
