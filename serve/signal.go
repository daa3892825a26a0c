package serve

import (
	"context"
	"fmt"
	"net/http"

	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// Signal returns a context that ends at the first SIGTERM or Ctrl-C. A repeated
// SIGTERM is harmless, and so is a SIGHUP that follows it. A second Ctrl-C exits with
// code 130. A log pipe that has closed no longer ends the process. Every call returns
// the same context, which is also manager.SetupSignalHandler's.
func Signal() context.Context { return process.Signal() }

// Stopping returns, for the context of a request or a gRPC call, a channel that is
// closed at the signal, so that a stream can say goodbye. The context itself stays
// live until the drain is cut. For a request that another kind of server received, as in
// a test with httptest, the channel is never closed.
func Stopping(ctx context.Context) <-chan struct{} { return window.Stopping(ctx) }

// Readiness returns a handler for a readiness probe. It answers 200, and 503 from
// the signal on. It also works on a server that lastcall does not run.
func Readiness() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		stopping := window.IsStopping(r.Context())
		if window.From(r.Context()) == nil {
			stopping = process.Stopping() || process.Signalled()
		}
		if stopping {
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, "ok")
	})
}
