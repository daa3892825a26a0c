package post

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/fault"
)

// Describe returns the error for an answer that is no success. The reason may be
// empty. It must be the sink's own text, since a receiver's can echo a token or
// the message.
func (e *Endpoint) Describe(status int, reason string) error {
	text := strings.TrimSpace(fmt.Sprintf("%s: %d %s", e.name, status, http.StatusText(status)))
	switch {
	case status/100 == 3:
		return fmt.Errorf("%s: redirects are not followed", text)
	case reason == "":
		return errors.New(text)
	}
	return fmt.Errorf("%s: %s", text, reason)
}

// Mark tells the queue what to do about err, the error for this answer. wait is the
// pause that the receiver has asked for, or 0.
//
// No status is sure to be the message's fault, because a receiver that is broken
// can give it to every message. Nor is one sure to be the receiver's, because a
// firewall can give it to one message. So the queue keeps the message, and lets
// others get past it. The exception is a request to send nothing for a while.
func (a Answer) Mark(err error, wait time.Duration) error {
	if wait > 0 {
		err = flush.RetryAfter(err, wait)
	}
	switch {
	case a.Status == http.StatusTooManyRequests, a.Status == http.StatusServiceUnavailable && wait > 0:
		return err
	case a.Status/100 == 4 && wait == 0:
		return fault.Mark(err, fault.Refusal)
	}
	return fault.Mark(err, fault.Failure)
}

// unanswered returns the error for a request that got no answer.
func (e *Endpoint) unanswered(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	hidden := &hiddenError{text: e.name + ": " + safeText(err), is: func(target error) bool { return errors.Is(err, target) }}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return hidden // The message has not left, so it is not the cause.
	}
	return fault.Mark(hidden, fault.Failure)
}

// safeText describes err by a cause that is known to name no more than the host.
// net/http quotes a malformed answer, and a custom transport may quote the URL.
func safeText(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Error()
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return certificate.Error()
	}
	for _, known := range []error{context.Canceled, context.DeadlineExceeded, http.ErrSchemeMismatch} {
		if errors.Is(err, known) {
			return known.Error()
		}
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "the connection was closed with no answer"
	case os.IsTimeout(err):
		return "the request timed out"
	}
	return fmt.Sprintf("the request got no valid answer (%T)", err)
}

// hiddenError answers errors.Is for its cause, but never hands the cause out.
type hiddenError struct {
	text string
	is   func(error) bool
}

func (e *hiddenError) Error() string        { return e.text }
func (e *hiddenError) Is(target error) bool { return e.is(target) }
