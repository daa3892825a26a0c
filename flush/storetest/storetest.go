// Package storetest checks that an implementation of [flush.Store] keeps the
// promises on which a queue's hand-over rests.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/lastcall-k8s/lastcall/flush"
)

const maxBlob = 1_000_000

// Check exercises store and returns the rules that it breaks, or nil. The store
// must be empty and not in use, and one that passes is left empty. Check makes a
// few hundred calls, up to 8 at a time.
//
// It cannot tell whether a blob survives a crash, or whether two processes see
// the same blobs.
func Check(ctx context.Context, store flush.Store) error {
	rules := []struct {
		name  string
		check func(context.Context, *subject) error
	}{
		{"a missing key is ErrNotFound", checkMissing},
		{"blobs come back unchanged", checkBlobs},
		{"a repeated put succeeds", checkRepeat},
		{"a deleted blob is gone", checkDelete},
		{"every key works", checkKeys},
		{"queues are kept apart", checkQueues},
		{"a listing is complete", checkListing},
		{"a put is atomic", checkAtomicPut},
		{"one caller wins a delete", checkOneWinner},
		{"an ended context is obeyed", checkContext},
	}
	var errs []error
	for i, rule := range rules {
		s := &subject{Store: store, queue: "storetest-" + strconv.Itoa(i)}
		if err := rule.check(ctx, s); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", rule.name, err))
		}
	}
	return errors.Join(errs...)
}

// subject is one queue of the store under test. Its methods return an error
// unless the store does what their names say.
type subject struct {
	flush.Store
	queue string
}

func (s *subject) failure(op, key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s(%.40q, %q): %w", op, s.queue, key, err)
}

func (s *subject) puts(ctx context.Context, key string, blob []byte) error {
	return s.failure("Put", key, s.Put(ctx, s.queue, key, blob))
}

func (s *subject) deletes(ctx context.Context, keys ...string) error {
	for _, key := range keys {
		if err := s.Delete(ctx, s.queue, key); err != nil {
			return s.failure("Delete", key, err)
		}
	}
	return nil
}

func (s *subject) holds(ctx context.Context, key string, want []byte) error {
	got, err := s.Get(ctx, s.queue, key)
	if err == nil && !bytes.Equal(got, want) {
		err = fmt.Errorf("got %d bytes that are not the %d that were put", len(got), len(want))
	}
	return s.failure("Get", key, err)
}

func (s *subject) lacks(ctx context.Context, key string) error {
	_, err := s.Get(ctx, s.queue, key)
	return errors.Join(
		s.failure("Get", key, wantNotFound(err)),
		s.failure("Delete", key, wantNotFound(s.Delete(ctx, s.queue, key))))
}

func (s *subject) lists(ctx context.Context, want ...string) error {
	got, err := s.List(ctx, s.queue)
	if err != nil {
		return fmt.Errorf("List(%.40q): %w", s.queue, err)
	}
	got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))
	if !slices.Equal(got, want) {
		return fmt.Errorf("List(%.40q): got %d keys, want %d: %.200s instead of %.200s",
			s.queue, len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
	return nil
}

func wantNotFound(err error) error {
	switch {
	case err == nil:
		return errors.New("got nil, want flush.ErrNotFound")
	case !errors.Is(err, flush.ErrNotFound):
		return fmt.Errorf("want flush.ErrNotFound, got: %w", err)
	}
	return nil
}

// noise returns the same size bytes, of every value, on each call.
func noise(size int) []byte {
	blob := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(blob) // it never fails
	return blob
}
