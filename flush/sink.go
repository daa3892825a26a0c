package flush

import (
	"context"
	"errors"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/fault"
)

// Item is one message as a [Sink] sees it.
type Item[T any] struct {
	// ID is unique to the message, and stable across retries and pods.
	ID string
	// Time is when Send accepted the message.
	Time  time.Time
	Value T
}

// Sink delivers messages to one destination.
type Sink[T any] interface {
	// Deliver works like io.Writer: the first n items are done, and err
	// concerns batch[n]. A sink may take only a prefix and return nil; the rest
	// is offered again. An error is retried with backoff unless it is marked by
	// [Permanent], [RetryAfter] or [BadDestination]. With one worker, later
	// messages wait meanwhile.
	//
	// A batch holds 1 to 1,024 items, oldest first. It may be kept, but not modified.
	// After a timeout or a panic, the next ones are smaller.
	// Calls overlap only with [QueueOptions.Workers], or after a call has
	// ignored the end of its context.
	Deliver(ctx context.Context, batch []Item[T]) (n int, err error)
}

// SinkFunc is a function that is a [Sink].
type SinkFunc[T any] func(ctx context.Context, batch []Item[T]) (int, error)

// Deliver calls f.
func (f SinkFunc[T]) Deliver(ctx context.Context, batch []Item[T]) (int, error) {
	return f(ctx, batch)
}

// Permanent marks batch[n] itself as bad: the queue rejects it and goes on with
// the rest. Permanent(nil) is nil.
func Permanent(err error) error {
	return mark(certain(err), verdict{permanent: true})
}

// RetryAfter tells the queue not to call the sink again before d has passed,
// even during shutdown. RetryAfter(nil, d) is nil.
func RetryAfter(err error, d time.Duration) error { return mark(err, verdict{wait: d}) }

// BadDestination marks a failure that a person must mend, such as a revoked
// token or a deleted chat. The queue logs it at error level, keeps the messages
// and retries slowly until a shutdown begins. BadDestination(nil) is nil.
func BadDestination(err error) error {
	return mark(certain(err), verdict{badDestination: true})
}

// verdict is what a sink asks the queue to do about an error. The zero value
// asks for a retry with backoff.
type verdict struct {
	permanent      bool
	badDestination bool
	wait           time.Duration
}

type markedError struct {
	error
	verdict verdict
}

func (e *markedError) Unwrap() error { return e.error }

func mark(err error, v verdict) error {
	if err == nil {
		return nil
	}
	inner := verdictOf(err)
	v.permanent = v.permanent || inner.permanent
	v.badDestination = v.badDestination || inner.badDestination
	v.wait = max(v.wait, inner.wait)
	return &markedError{err, v}
}

// certain takes a built-in sink's doubt off an error, so that a program which
// wraps that sink has the last word.
func certain(err error) error {
	if fault.Of(err) == fault.Certain {
		return err
	}
	return fault.Mark(err, fault.Certain)
}

func verdictOf(err error) verdict {
	if marked, ok := errors.AsType[*markedError](err); ok {
		return marked.verdict
	}
	return verdict{}
}
