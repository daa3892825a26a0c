// Package fault lets a built-in sink tell the queue that an error could be the
// fault of the message or of the destination. One answer cannot show which, so
// the queue finds out by trying later messages.
//
// A sink puts the doubt around an error that already says what is most likely:
//
//	fault.Mark(flush.Permanent(err), fault.Refusal) // such as a 400
//	fault.Mark(err, fault.Failure)                  // such as a 500
//
// Code that knows nothing of this package thus sees a permanent error and an
// ordinary one. Like every error of Deliver, a marked error concerns batch[n].
// The sink must have sent that message on its own, and must be ready for a next
// batch that leaves it out. An error that is certain gets no mark: a value that
// cannot be encoded, a revoked token, a rate limit, a broken connection.
//
// The mark survives wrapping with %w and flush.RetryAfter. The outermost mark
// counts. flush.Permanent and flush.BadDestination mark their argument as
// [Certain], so a program that wraps a built-in sink has the last word.
package fault

import "errors"

// Doubt says in what way an error leaves open whose fault it is.
type Doubt int

const (
	// Certain means that the error is what it says. The queue keeps strict order.
	Certain Doubt = iota
	// Refusal is probably the message's fault, but not if every message gets it.
	// The queue rejects the message if the destination accepts others, or if it
	// is a lone one. If the destination refuses one message after another, the
	// queue keeps them, as it does for a bad destination.
	Refusal
	// Failure is probably the destination's fault, but not if later messages get
	// through. The queue retries as usual, and after a while tries later messages.
	// It rejects the message only if that keeps failing while they arrive: one
	// success shows little, since a destination may fail at random or recover.
	Failure
)

type markedError struct {
	error
	doubt Doubt
}

func (e *markedError) Unwrap() error { return e.error }

// Mark returns err with the doubt attached and its text unchanged. Mark(nil, d)
// is nil.
func Mark(err error, d Doubt) error {
	if err == nil {
		return nil
	}
	return &markedError{err, d}
}

// Of returns the doubt of the outermost mark in err, or [Certain] if it has none.
func Of(err error) Doubt {
	if marked, ok := errors.AsType[*markedError](err); ok {
		return marked.doubt
	}
	return Certain
}
