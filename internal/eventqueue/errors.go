package eventqueue

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/apiconfig"
	"github.com/lastcall-k8s/lastcall/internal/fault"
)

// eventError is a failure that concerns one Event only.
type eventError struct{ error }

func (e *eventError) Unwrap() error { return e.error }

// answerError is an answer that is no success. It has none of the answer's own
// words, because a proxy or an admission webhook can echo a token or the Event.
type answerError struct {
	code int
	// fromAPI is false for a proxy's page, whose status says nothing of the Event.
	fromAPI bool
	reason  metav1.StatusReason
	cause   cause
	wait    time.Duration
}

func (e *answerError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("%d %s: %s", e.code, http.StatusText(e.code), e.cause.text), ": ")
}

// cause is a reason for a refusal. Only the API server's words tell these apart.
type cause struct {
	words, text string
	ofEvent     bool // It concerns this Event, or its object.
}

var causes = []cause{
	{"denied the request", "an admission webhook has denied it", true},
	{"denied request", "an admission policy has denied it", true},
	{"is being terminated", "the namespace is being deleted", true},
	{`namespaces "`, "the namespace does not exist", true},
	{`cannot create resource "events"`, "forbidden by RBAC: cannot create events", false},
	{`cannot patch resource "events"`, "forbidden by RBAC: cannot patch events", false},
	{"exceeded quota", "exceeded quota", false},
	{"failed calling webhook", "an admission webhook has failed", false},
}

// readAnswer replaces an error of client-go that holds an answer.
func readAnswer(err error) error {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return err
	}
	seconds, _ := apierrors.SuggestsClientDelay(err)
	answer := &answerError{
		code:    int(status.Status().Code),
		fromAPI: !apierrors.IsUnexpectedServerError(err),
		reason:  status.Status().Reason,
		wait:    time.Duration(seconds) * time.Second,
	}
	for _, c := range causes {
		if strings.Contains(status.Status().Message, c.words) {
			answer.cause = c
			break
		}
	}
	return answer
}

// apiSays tells whether the API server itself has answered with this status.
func apiSays(err error, code int) bool {
	answer, ok := errors.AsType[*answerError](err)
	return ok && answer.fromAPI && answer.code == code
}

// alreadyExists tells that answer from a conflict of another kind, such as over a quota.
func alreadyExists(err error) bool {
	answer, ok := errors.AsType[*answerError](err)
	return ok && answer.fromAPI && answer.reason == metav1.StatusReasonAlreadyExists
}

// blamesEvent tells whether err is certain to concern this Event and not all.
func blamesEvent(err error) bool {
	if _, ok := errors.AsType[*eventError](err); ok {
		return true
	}
	answer, ok := errors.AsType[*answerError](err)
	return ok && answer.cause.ofEvent && isRefusal(err) ||
		apiSays(err, http.StatusRequestEntityTooLarge) || apiSays(err, http.StatusUnprocessableEntity)
}

// isRefusal tells whether the answer will be the same again, until somebody
// changes something.
func isRefusal(err error) bool {
	answer, ok := errors.AsType[*answerError](err)
	return ok && answer.code < http.StatusInternalServerError && answer.wait == 0 &&
		answer.code != http.StatusRequestTimeout && answer.code != http.StatusConflict && answer.code != http.StatusTooManyRequests
}

func describe(m message, err error) error {
	return fmt.Errorf("writing Event %q in namespace %q: %w", m.reason(), m.namespace(), err)
}

// mark tells the queue what to do about an error that may concern this Event or
// all. The queue lets others get past the Event, unless none can: when the API
// server asks for a pause, or cannot be reached.
func mark(err error) error {
	if isRefusal(err) || errors.Is(err, apiconfig.ErrNotAPIServer) {
		err = flush.BadDestination(err)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return err
	}
	switch answer, ok := errors.AsType[*answerError](err); {
	case ok && (answer.wait > 0 || answer.code == http.StatusTooManyRequests):
		return flush.RetryAfter(err, answer.wait)
	case ok && answer.code/100 == 4:
		return fault.Mark(err, fault.Refusal)
	}
	return fault.Mark(err, fault.Failure)
}
