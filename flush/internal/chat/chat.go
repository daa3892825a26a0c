// Package chat is what the chat sinks share: pacing, merging a backlog into
// digests, splitting long text, and finding the message that spoiled a digest.
package chat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/fault"
)

// Service is one chat.
type Service struct {
	// Name starts the errors that do not come from Post.
	Name string
	Size Size
	// PerMinute is a limit on top of one call a second, or 0.
	PerMinute int
	// Post makes one call, and never two at once. It marks its error as a sink
	// would, but uses [BadText] in place of [flush.Permanent], and adds [Throttled]
	// to a request to wait.
	Post func(ctx context.Context, text string) error
}

// ErrAgain is returned by Post to be called again with the same text.
var ErrAgain = errors.New("try again")

type throttledError struct {
	error
	wait time.Duration
}

func (e *throttledError) Unwrap() error { return e.error }

// Throttled marks a failure after which the service wants no call for a while,
// from any queue that shares the sink. The wait may be 0.
func Throttled(err error, wait time.Duration) error { return &throttledError{err, wait} }

type badTextError struct{ error }

// BadText marks a failure that is certain to be the fault of the text.
func BadText(err error) error { return &badTextError{err} }

func isBadText(err error) bool {
	_, ok := errors.AsType[*badTextError](err)
	return ok
}

// Sink is a [flush.Sink] for a [Service].
type Sink struct {
	service Service
	turn    chan struct{} // held during Deliver; it guards the fields below
	pacer   pacer
	memory  memory
}

// New returns a sink that posts to service.
func New(service Service) *Sink {
	return &Sink{
		service: service,
		turn:    make(chan struct{}, 1),
		pacer:   newPacer(service.PerMinute),
	}
}

// Deliver posts one digest, or one long message, from the start of batch.
func (s *Sink) Deliver(ctx context.Context, batch []flush.Item[string]) (int, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if n, err := s.settle(batch); n > 0 || err != nil || len(batch) == 0 {
		return n, err
	}
	send := s.sendDigest
	if s.service.Size.of(batch[0].Value) > s.service.Size.Limit {
		send = s.sendParts
	}
	err := send(ctx, batch)
	if isBadText(err) {
		return 0, flush.Permanent(err)
	} else if err != nil {
		return 0, err
	}
	return s.settle(batch)
}

// settle counts the leading messages that have arrived, and rejects the next one
// if it is not worth a call.
func (s *Sink) settle(batch []flush.Item[string]) (int, error) {
	for n, item := range batch {
		if err := check(item.Value); err != nil {
			return n, flush.Permanent(fmt.Errorf("%s: %w", s.service.Name, err))
		}
		if !s.memory.recall(item).posted {
			return n, nil
		}
		s.memory.forget(item)
	}
	return len(batch), nil
}

// sendParts posts those parts of batch[0] that have not arrived yet.
func (s *Sink) sendParts(ctx context.Context, batch []flush.Item[string]) error {
	item := batch[0]
	parts := s.service.Size.split(item.Value)
	for i := s.memory.recall(item).parts; i < len(parts); i++ {
		if err := s.post(ctx, parts[i], false); err != nil {
			return err
		}
		s.memory.remember(item, progress{parts: i + 1})
	}
	s.memory.remember(item, progress{posted: true})
	return nil
}

// sendDigest posts leading messages in one call. If the text may be why that
// fails, it halves the suspects, so that it blames batch[0] only after a call with
// nothing else. After each success it first tries all the rest together, because
// the cause may have been a short outage, and posts are scarce.
func (s *Sink) sendDigest(ctx context.Context, batch []flush.Item[string]) error {
	for {
		known := s.memory.recall(batch[0])
		items, hasRoom := s.fitting(batch)
		take := len(items)
		if known.failed {
			take = min(take, max(1, known.suspects/2))
		}
		err := s.post(ctx, join(items[:take]), hasRoom && !known.failed)
		if err == nil {
			s.notePosted(items, take, known.suspects)
			return nil
		}
		if !isBadText(err) && fault.Of(err) == fault.Certain {
			return err
		}
		s.memory.remember(batch[0], progress{suspects: min(take, cmp.Or(known.suspects, take)), failed: true})
		if take == 1 {
			return err
		}
	}
}

// notePosted records that the first n items have arrived, which leaves the rest
// of the suspects.
func (s *Sink) notePosted(items []flush.Item[string], n, suspects int) {
	for _, item := range items[:n] {
		s.memory.remember(item, progress{posted: true})
	}
	if n < suspects && n < len(items) {
		s.memory.remember(items[n], progress{suspects: suspects - n})
	}
}

// fitting returns the leading messages that fit into one call. It passes over
// those that settle will reject, or each would cost a call by ending a digest.
func (s *Sink) fitting(batch []flush.Item[string]) (items []flush.Item[string], hasRoom bool) {
	room := s.service.Size.Limit
	for _, item := range batch {
		if check(item.Value) != nil || s.memory.recall(item).posted {
			continue
		}
		if len(items) > 0 {
			room -= len(separator(items[len(items)-1].Value, item.Value))
		}
		if room -= s.service.Size.of(item.Value); room < 0 {
			return items, false
		}
		items = append(items, item)
	}
	return items, true
}

func join(items []flush.Item[string]) string {
	var text strings.Builder
	for i, item := range items {
		if i > 0 {
			text.WriteString(separator(items[i-1].Value, item.Value))
		}
		text.WriteString(item.Value)
	}
	return text.String()
}

func (s *Sink) post(ctx context.Context, text string, hasRoom bool) error {
	for {
		if err := s.pacer.wait(ctx, hasRoom); err != nil {
			return fmt.Errorf("%s: %w", s.service.Name, err)
		}
		start := time.Now()
		err := s.service.Post(ctx, text)
		s.pacer.count(start, err)
		if !errors.Is(err, ErrAgain) {
			return err
		}
	}
}
