package eventqueue

import (
	"context"
	"net/http"

	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/internal/apiconfig"
)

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
	cfg, httpClient, err := apiconfig.Prepare(cfg)
	if err != nil {
		return client{}, err
	}
	restClient, err := api(cfg, httpClient)
	return client{restClient}, err
}

// upsert creates the Event or sets its count, whichever turns out to be needed:
// an earlier attempt may have landed, and an Event expires.
func (c client) upsert(ctx context.Context, m message, probablyExists bool) error {
	if err := m.check(); err != nil {
		return &eventError{err}
	}
	if probablyExists {
		// After a 403, only a create shows whether the Event is forbidden or just its count.
		if err := c.setCount(ctx, m); !apiSays(err, http.StatusNotFound) && !apiSays(err, http.StatusForbidden) {
			return err
		}
	}
	err := do(ctx, c.rest.Post().Body(m.object()), m)
	switch {
	case !alreadyExists(err):
		return err
	case m.count() == 1:
		return nil
	}
	if err = c.setCount(ctx, m); apiSays(err, http.StatusForbidden) {
		return &eventError{err} // The Event is written, and only its count is not allowed.
	}
	return err
}

func (c client) setCount(ctx context.Context, m message) error {
	patch, err := m.countPatch()
	if err != nil {
		return &eventError{err}
	}
	return do(ctx, c.rest.Patch(types.MergePatchType).Name(m.name()).Body(patch), m)
}

// do leaves retries to the queue, which knows how much time there is.
func do(ctx context.Context, req *rest.Request, m message) error {
	return readAnswer(req.Namespace(m.namespace()).Resource("events").MaxRetries(0).Do(ctx).Error())
}
