package interop_test

import (
	"net/http"
	"testing"

	"github.com/soheilhy/cmux"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/serve"
)

// The first server to stop closes the port for both, and the other's Accept fails.
func TestServersThatShareAPortStopCleanly(t *testing.T) {
	for range 100 {
		l := listen()
		mux := cmux.New(l)
		web, rpc := mux.Match(cmux.HTTP1Fast()), mux.Match(cmux.Any())
		ended := make(chan error)
		go func() { ended <- mux.Serve() }()
		s := startService(t, 0, serve.GRPC("rpc", newGRPCServer(), rpc), serve.HTTP("web", &http.Server{Handler: http.NewServeMux()}, web))
		expect.Equal(t, "the answer", post(l, "/"), "404 Not Found 404 page not found")
		expect.NoError(t, newGRPCClient(t, l)(t.Context()))
		s.signal()
		expect.NoError(t, s.wait())
		expect.Error(t, <-ended, "closed")
	}
}
