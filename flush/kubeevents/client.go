package kubeevents

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/apiconfig"
)

const maxAnswerBytes = 1 << 20

// sink writes series to the API server.
type sink struct {
	client      rest.Interface
	lastWritten atomic.Pointer[eventsv1.Event]
}

func newSink(cfg *rest.Config) (*sink, error) {
	cfg = apiconfig.Unthrottled(cfg)
	transport, err := rest.TransportFor(cfg)
	if err != nil {
		return nil, err
	}
	client, err := eventsclient.NewForConfigAndClient(cfg, &http.Client{
		Transport: boundedTransport{transport},
		Timeout:   cfg.Timeout,
		// The transport would add the credentials for any host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})
	if err != nil {
		return nil, err
	}
	return &sink{client: client.RESTClient()}, nil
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
func (k *sink) upsert(ctx context.Context, e *eventsv1.Event, exists bool) error {
	if exists {
		if err := k.setCount(ctx, e); !apierrors.IsNotFound(err) {
			return err
		}
	}
	err := do(ctx, k.client.Post().Body(e), e)
	switch {
	case !apierrors.IsAlreadyExists(err):
		return err
	case e.Series == nil:
		return nil
	}
	return k.setCount(ctx, e)
}

func (k *sink) setCount(ctx context.Context, e *eventsv1.Event) error {
	patch, err := json.Marshal(map[string]*eventsv1.EventSeries{"series": e.Series})
	if err != nil {
		return err
	}
	err = do(ctx, k.client.Patch(types.MergePatchType).Name(e.Name).Body(patch), e)
	if apierrors.IsForbidden(err) {
		return &eventError{err} // new Events, which may be allowed, must not wait for a count
	}
	return err
}

// stillAllowed asks, by a dry run, whether the last Event could be written again.
func (k *sink) stillAllowed(ctx context.Context) bool {
	e := k.lastWritten.Load()
	if e == nil {
		return false
	}
	// Encoding modifies its object, which other workers may be using.
	err := do(ctx, k.client.Post().Param("dryRun", metav1.DryRunAll).Body(e.DeepCopy()), e)
	return err == nil || apierrors.IsAlreadyExists(err)
}

// do leaves retries to the queue, which knows how much time there is.
func do(ctx context.Context, req *rest.Request, e *eventsv1.Event) error {
	return req.Namespace(e.Namespace).Resource("events").MaxRetries(0).Do(ctx).Error()
}

// eventError is a failure that concerns one Event only.
type eventError struct{ error }

func (e *eventError) Unwrap() error { return e.error }

// blamesEvent tells whether other Events can be written although this one cannot.
func blamesEvent(err error) bool {
	if _, ok := errors.AsType[*eventError](err); ok {
		return true
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return false
	}
	switch s := status.Status(); s.Code {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return true
	case http.StatusNotFound:
		return s.Details != nil && s.Details.Kind == "namespaces"
	case http.StatusForbidden:
		// Only the words tell admission and quota from authorization.
		return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) ||
			strings.Contains(s.Message, "denied the request") || strings.Contains(s.Message, "denied request") ||
			strings.Contains(s.Message, "exceeded quota")
	}
	return false
}

func classify(err error) error {
	if blamesEvent(err) {
		return flush.Permanent(err)
	}
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		return flush.RetryAfter(err, time.Duration(seconds)*time.Second)
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		code := status.Status().Code
		if code < http.StatusInternalServerError && code != http.StatusRequestTimeout &&
			code != http.StatusConflict && code != http.StatusTooManyRequests {
			return flush.BadDestination(err)
		}
	}
	return err
}
