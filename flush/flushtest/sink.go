package flushtest

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// Sink is a [flush.Sink] that records what it is given, one message a call. The
// zero value is ready, and it may be changed while in use.
type Sink[T any] struct {
	mu    sync.Mutex
	delay time.Duration
	err   error
	items []flush.Item[T]
}

// SetDelay makes each call take d, or until its context ends.
func (s *Sink[T]) SetDelay(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delay = d
}

// SetError makes each call fail with err, until it is set to nil.
func (s *Sink[T]) SetError(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
}

// Deliver records the first item of the batch.
func (s *Sink[T]) Deliver(ctx context.Context, batch []flush.Item[T]) (int, error) {
	s.mu.Lock()
	delay := s.delay
	s.mu.Unlock()
	if err := sleep.For(ctx, delay); err != nil {
		return 0, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil || len(batch) == 0 {
		return 0, s.err
	}
	s.items = append(s.items, batch[0])
	return 1, nil
}

// Items returns what has been delivered, in order.
func (s *Sink[T]) Items() []flush.Item[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.items)
}

// Values returns the values of [Sink.Items].
func (s *Sink[T]) Values() []T {
	var values []T
	for _, item := range s.Items() {
		values = append(values, item.Value)
	}
	return values
}
