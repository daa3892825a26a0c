//go:build linux

package httpdrain_test

import (
	"fmt"
	"net/http"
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
