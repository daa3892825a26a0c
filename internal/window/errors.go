package window

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
)

var (
	// ErrCeilingExceeded is the cause of every cancellation at the ceiling. It is
	// also context.DeadlineExceeded, as the stock manager's timeout is.
	ErrCeilingExceeded error = causeError{"shutdown ceiling exceeded", context.DeadlineExceeded}

	// ErrShuttingDown is the cause of the cancellation at the signal. It is also
	// context.Canceled, because net/http and others return a context's cause where
	// their callers look for that.
	ErrShuttingDown error = causeError{"shutting down: " + context.Canceled.Error(), context.Canceled}

	// ErrOpened refuses what is added too late.
	ErrOpened = errors.New("shutdown has already begun")
)

// causeError is a context's cause that also matches one of the standard errors.
type causeError struct {
	text string
	also error
}

func (e causeError) Error() string        { return e.text }
func (e causeError) Is(target error) bool { return target == e.also }

func isError(target error) func(error) bool {
	return func(err error) bool { return errors.Is(err, target) }
}

// stoppedTexts end the errors with which loops and servers say that they were
// told to stop. They are matched as text, because gRPC and many programs pass
// them on as text, and because this package does not import their owners.
var stoppedTexts = []string{
	context.Canceled.Error(),
	net.ErrClosed.Error(),
	"http: Server closed",
	"grpc: the server has been stopped",
	"timed out waiting for the condition", // Kubernetes' wait.PollUntil says this when it is stopped.
	// A cancelled wait for a cache has no error of its own. These are the usual words for it.
	"Informer to sync", "cache to sync", "caches to sync",
}

// onlySaysStopped reports whether err says nothing but that its task stopped when
// it was told to, for the given cause. A joined error must say so in every part.
func onlySaysStopped(err, cause error) bool {
	if err == nil || errors.Is(cause, err) {
		return true
	}
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		if parts := partsOf(inner); len(parts) > 0 {
			return !slices.ContainsFunc(parts, func(part error) bool { return !onlySaysStopped(part, cause) })
		}
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "write" || PanicStack(err) != nil {
		return false // Data that was not written, and a panic, are real failures.
	}
	return errors.Is(err, context.Canceled) || errors.Is(err, cause) ||
		slices.ContainsFunc(stoppedTexts, func(text string) bool { return strings.HasSuffix(err.Error(), text) })
}

// partsOf returns the parts of an error from errors.Join, or of Kubernetes' Aggregate.
func partsOf(err error) []error {
	switch err := err.(type) { //nolint:errorlint // The caller walks the chain itself.
	case interface{ Unwrap() []error }:
		return err.Unwrap()
	case interface{ Errors() []error }:
		return err.Errors()
	}
	return nil
}
