//go:build linux

package httpdrain_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
)

// Only Linux tells how much of a reply the kernel has yet to send.

func TestAReplyInTheKernelOutlivesLateInput(t *testing.T) {
	body := strings.Repeat("x", 1<<20)
	onLoopback(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		entered := make(chan struct{})
		r.handle("/big", func(w http.ResponseWriter, _ *http.Request) {
			close(entered)
			fmt.Fprint(w, body)
		})
		w := r.start().Wire().Send("GET /big HTTP/1.1\r\nHost: server\r\n\r\n")
		<-entered
		r.Signal()
		select {
		case <-r.Done:
			t.Error("Start returned with a reply unsent")
		case <-time.After(100 * time.Millisecond):
		}
		w.Send("\r\n") // a closed socket would answer with a reset
		w.Answer().Want(t, 200, body)
		w.Close()
		expect.NoError(t, r.Wait())
	})
}

// One server has all of these clients, because each of them takes real seconds.
func TestOnlyConnectionsThatMoveAreAwaited(t *testing.T) {
	body := strings.Repeat("x", 1200<<10)
	onLoopback(t, plainOnly, func(t *testing.T, r *rig) {
		r.srv.WriteTimeout = 20 * time.Second
		entered := make(chan struct{})
		r.handle("/{bytes}", func(w http.ResponseWriter, req *http.Request) {
			entered <- struct{}{}
			fmt.Fprint(w, body[:expect.Must(strconv.Atoi(req.PathValue("bytes")))])
		})
		owned := make(chan net.Conn)
		r.handle("/chat", func(w http.ResponseWriter, _ *http.Request) {
			c, _, _ := w.(http.Hijacker).Hijack()
			owned <- c
		})
		r.start().Wire().Send("GET /409600 HTTP/1.1\r\nHost: server\r\n\r\n") // and never reads
		<-entered
		r.Wire().Send(upgradeRequest) // and stays silent
		defer (<-owned).Close()
		chat := r.Wire().Send(upgradeRequest)
		chatting := <-owned
		go func() { <-entered }()
		slow := r.Client().Open(fmt.Sprint("/", len(body)))
		expect.NoError(t, slow.Err)

		r.Signal()
		go func() {
			defer chatting.Close()
			trickle(chatting, "0123456789", readerPatience/8)
		}()
		slow.Body = slowBody{slow.Body, 8 << 10, readerPatience / 100}
		slow.Answer().Want(t, 200, body)
		expect.Equal(t, "the chat", string(expect.Must(io.ReadAll(chat.In))), "0123456789")
		expect.NoError(t, r.Wait())
		r.WantTook(readerPatience, 40*time.Second)
		expect.Equal(t, "readers given up", len(r.Log.Lines("Closed a connection", "/{bytes}")), 1)
		expect.Equal(t, "chats given up", len(r.Log.Lines("Closed a connection", "/chat")), 1)
	})
}
