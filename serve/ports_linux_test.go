package serve_test

import (
	"fmt"
	"net"
	"net/http"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/serve"
)

func TestAnUnprotectedPortIsNamedOnce(t *testing.T) {
	const message = "A port is not protected by the shutdown"
	listen := func() net.Listener {
		l := expect.Must(net.Listen("tcp", "127.0.0.1:0"))
		t.Cleanup(func() { l.Close() })
		return l
	}
	protected, early := listen(), listen()
	s := startService(t, serve.Options{}, serve.HTTP("web", &http.Server{}, protected))
	named := func(l net.Listener) int { return len(s.log.Lines(message, `"`+l.Addr().String()+`"`, "serve.HTTP")) }
	expect.Eventually(t, "the first port", func() bool { return named(early) > 0 })
	late := listen()
	expect.Eventually(t, "a port that was opened later", func() bool { return named(late) > 0 })
	s.signal()
	expect.NoError(t, <-s.done)
	expect.Equal(t, "lines for the protected, the early and the late port", [3]int{named(protected), named(early), named(late)}, [3]int{0, 1, 1})
	s.reports(t, `{"lastcall":1,"outcome":"finished"`, fmt.Sprintf(`{"kind":"port","name":"%d"}`, late.Addr().(*net.TCPAddr).Port))
}
