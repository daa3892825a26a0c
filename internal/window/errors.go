package window

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/lastcall-k8s/lastcall/internal/guard"
)

var (
	// ErrCeilingExceeded is the cause of every cancellation when time is up. It is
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

// stoppedTexts end errors that probably say only that a loop or a server was told to
// stop. Programs pass the first three on as text, and the others have no identity that
// this package can import, or that means only this.
var stoppedTexts = []string{
	context.Canceled.Error(),
	net.ErrClosed.Error(),
	http.ErrServerClosed.Error(),
	"grpc: the server has been stopped",
	"timed out waiting for the condition", // Kubernetes' wait.PollUntil says this when it is stopped.
	// A cancelled wait for a cache has no error of its own. These are the usual words for it.
	"Informer to sync", "cache to sync", "caches to sync",
}

// outcomeOfStop judges the error of a task that was told to stop, for the given cause.
// It is Finished if err certainly says only that, and Interrupted if its words suggest
// so. A joined error is as bad as its worst part.
func outcomeOfStop(err, cause error) Outcome {
	if err == nil || errors.Is(cause, err) {
		return Finished
	}
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		if parts := partsOf(inner); len(parts) > 0 {
			worst := Finished
			for _, part := range parts {
				if outcome := outcomeOfStop(part, cause); outcome != Finished && worst != Failed {
					worst = outcome
				}
			}
			return worst
		}
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "write" || guard.PanicStack(err) != nil {
		return Failed // Data that was not written, and a panic, are real failures.
	}
	switch {
	case slices.ContainsFunc([]error{cause, context.Canceled, net.ErrClosed, http.ErrServerClosed}, func(stop error) bool { return errors.Is(err, stop) }):
		return Finished
	case slices.ContainsFunc(stoppedTexts, func(text string) bool { return strings.HasSuffix(err.Error(), text) }):
		return Interrupted
	}
	return Failed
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
