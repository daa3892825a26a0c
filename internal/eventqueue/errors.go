package eventqueue

import (
	"errors"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/fault"
)

// eventError is a failure that concerns one Event only.
type eventError struct{ error }

func (e *eventError) Unwrap() error { return e.error }

// statusCode returns the API server's answer in err, or 0 if it gave none.
func statusCode(err error) int32 {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status.Status().Code
	}
	return 0
}

// blamesEvent tells whether err is certain to concern this Event and not all.
func blamesEvent(err error) bool {
	if _, ok := errors.AsType[*eventError](err); ok {
		return true
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return false
	}
	switch s := status.Status(); s.Code {
	case http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return true
	case http.StatusNotFound:
		return s.Details != nil && s.Details.Kind == "namespaces"
	case http.StatusBadRequest, http.StatusForbidden:
		// Only the words tell admission and quota from other causes.
		return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) ||
			strings.Contains(s.Message, "denied the request") || strings.Contains(s.Message, "denied request") ||
			strings.Contains(s.Message, "exceeded quota")
	}
	return false
}

// lacksPermission tells whether err says that the namespace, at least, is off limits.
func lacksPermission(err error) bool { return apierrors.IsForbidden(err) && !blamesEvent(err) }

// deniedVerb returns "create" or "patch" if err says, in the words of the API
// server's authorization, that this is forbidden in the namespace.
func deniedVerb(err error) string {
	for _, verb := range []string{"create", "patch"} {
		if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "cannot "+verb+` resource "events"`) {
			return verb
		}
	}
	return ""
}

// isRefusal tells whether the API server will give the same answer again, until
// somebody changes something.
func isRefusal(err error) bool {
	switch code := statusCode(err); code {
	case 0, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return false
	default:
		return code < http.StatusInternalServerError
	}
}

// classify tells the queue what to do about an error that may concern all Events.
func classify(err error) error {
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		return flush.RetryAfter(err, time.Duration(seconds)*time.Second)
	}
	switch code := statusCode(err); {
	case code == http.StatusBadRequest: // This is also how a TLS port answers plain HTTP.
		return fault.Mark(flush.Permanent(err), fault.Refusal)
	case code == http.StatusInternalServerError: // An admission webhook may fail for some Events only.
		return fault.Mark(err, fault.Failure)
	case isRefusal(err):
		return flush.BadDestination(err)
	}
	return err
}
