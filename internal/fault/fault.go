// Package fault lets a built-in sink tell the queue that an error could be the
// fault of the message or of the destination. One answer cannot show which, so
// the queue lets later messages pass, and keeps the one that failed.
//
// A sink puts the doubt around a plain error, or around flush.BadDestination:
//
//	fault.Mark(err, fault.Refusal) // a 4xx
//	fault.Mark(err, fault.Failure) // a 5xx, a closed connection, a timeout
//
// Like every error of Deliver, a marked error concerns batch[n]. The sink must have
// sent that message on its own, and must be ready for a next batch that leaves it
// out. An error that is certain gets no mark: a request to wait, or flush.Permanent
// for a fault that the sink knows to be the message's.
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
	// Refusal is probably the message's fault, so others pass it at once. If they
	// arrive and the queue stops without a store, the message counts as rejected.
	Refusal
	// Failure is probably the destination's fault, so others pass the message only
	// when it has kept failing for some seconds.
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
