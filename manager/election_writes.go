package manager

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// writePatience is how long a write that is under way at the signal has for its answer.
const writePatience = time.Second

// leaderWrites is the transport of the manager's client when the lease is
// released at the end. The API server may still apply a write that was cancelled,
// and by then the successor can be at work. So a write that leader work has sent
// is not cancelled at the signal: the work, and with it the lease, waits for the
// answer.
type leaderWrites struct {
	next     http.RoundTripper
	election *leaderElection
}

// awaitWrites returns a NewClientFunc whose clients send through [leaderWrites].
func (e *leaderElection) awaitWrites(newClient client.NewClientFunc) client.NewClientFunc {
	if newClient == nil {
		newClient = client.New
	}
	return func(cfg *rest.Config, opts client.Options) (client.Client, error) {
		httpClient := *opts.HTTPClient // The stock manager always sets it.
		httpClient.Transport = leaderWrites{cmp.Or(httpClient.Transport, http.DefaultTransport), e}
		opts.HTTPClient = &httpClient
		return newClient(cfg, opts)
	}
}

func (w leaderWrites) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, e := req.Context(), w.election
	if !e.work.Contains(ctx) || req.Method == http.MethodGet || ctx.Err() != nil {
		return w.next.RoundTrip(req)
	}

	patient, release := e.delayCancellation(ctx)
	resp, err := w.next.RoundTrip(req.WithContext(patient))
	if err != nil {
		release()
		if e.window.IsStopping() {
			e.unansweredWrite.Store(true)
		}
		return nil, err
	}
	resp.Body = closeNotifier{resp.Body, release}
	return resp, nil
}

// delayCancellation returns a context that ends with ctx, and never before it.
// During a shutdown it ends up to [writePatience] later, as long as the lease is
// held and the ceiling has not come.
func (e *leaderElection) delayCancellation(ctx context.Context) (_ context.Context, release func()) {
	patient, cancel := detach(ctx, context.Background())
	unlink := context.AfterFunc(ctx, func() {
		if ctx.Err() != context.Canceled {
			return // The deadline has passed, and patient has it too.
		}
		if e.window.IsStopping() {
			select {
			case <-time.After(writePatience):
			case <-window.UntilCut(ctx).Done():
			case <-patient.Done():
			}
		}
		cancel(context.Cause(ctx))
	})
	return patient, func() {
		unlink()
		cancel(nil)
	}
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (w leaderWrites) WrappedRoundTripper() http.RoundTripper { return w.next }

// closeNotifier is a reply's body. The request's context must last until it is closed.
type closeNotifier struct {
	io.ReadCloser
	closed func()
}

func (c closeNotifier) Close() error {
	defer c.closed()
	return c.ReadCloser.Close()
}
