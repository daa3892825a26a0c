package eventqueue

import (
	"context"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/internal/apiconfig"
)

const maxAnswerBytes = 1 << 20

// api makes the REST client of one of the two API groups that serve Events.
type api func(*rest.Config, *http.Client) (rest.Interface, error)

func eventsAPI(cfg *rest.Config, httpClient *http.Client) (rest.Interface, error) {
	group, err := eventsclient.NewForConfigAndClient(cfg, httpClient)
	return group.RESTClient(), err // RESTClient accepts a nil receiver.
}

func coreAPI(cfg *rest.Config, httpClient *http.Client) (rest.Interface, error) {
	group, err := coreclient.NewForConfigAndClient(cfg, httpClient)
	return group.RESTClient(), err
}

// client makes the requests for single Events.
type client struct{ rest rest.Interface }

func newClient(cfg *rest.Config, api api) (client, error) {
	cfg = apiconfig.Unthrottled(cfg)
	transport, err := rest.TransportFor(cfg)
	if err != nil {
		return client{}, err
	}
	restClient, err := api(cfg, &http.Client{
		Transport: boundedTransport{transport},
		Timeout:   cfg.Timeout,
		// The transport would add the credentials for any host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	return client{restClient}, err
}

type boundedTransport struct{ next http.RoundTripper }

func (t boundedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxAnswerBytes)
	}
	return resp, err
}

// upsert creates the Event or sets its count, whichever turns out to be needed:
// an earlier attempt may have landed, and an Event expires.
func (c client) upsert(ctx context.Context, m message, probablyExists bool) error {
	if err := m.check(); err != nil {
		return &eventError{err}
	}
	if probablyExists {
		if err := c.setCount(ctx, m); !apierrors.IsNotFound(err) {
			return err
		}
	}
	err := do(ctx, c.rest.Post().Body(m.object()), m)
	switch {
	case !apierrors.IsAlreadyExists(err):
		return err
	case m.count() == 1:
		return nil
	}
	return c.setCount(ctx, m)
}

func (c client) setCount(ctx context.Context, m message) error {
	patch, err := m.countPatch()
	if err != nil {
		return &eventError{err}
	}
	err = do(ctx, c.rest.Patch(types.MergePatchType).Name(m.name()).Body(patch), m)
	if apierrors.IsForbidden(err) {
		return &eventError{err} // New Events, which may be allowed, must not wait for a count.
	}
	return err
}

// mayCreate asks, by a dry run, whether Events may be created in m's namespace.
// The API server checks permission before it looks at the Event.
func (c client) mayCreate(ctx context.Context, m message) bool {
	err := do(ctx, c.rest.Post().Param("dryRun", metav1.DryRunAll).Body(m.object()), m)
	return err == nil || apierrors.IsAlreadyExists(err) || apierrors.IsInvalid(err)
}

// do leaves retries to the queue, which knows how much time there is.
func do(ctx context.Context, req *rest.Request, m message) error {
	return req.Namespace(m.namespace()).Resource("events").MaxRetries(0).Do(ctx).Error()
}
