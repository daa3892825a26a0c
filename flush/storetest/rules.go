package storetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/lastcall-k8s/lastcall/flush"
)

// In this file cmp.Or takes a series of steps, runs them all in order, and gives
// the first failure.

func checkMissing(ctx context.Context, s *subject) error {
	return cmp.Or(s.lists(ctx), s.lacks(ctx, "absent"))
}

func checkBlobs(ctx context.Context, s *subject) error {
	for i, blob := range [][]byte{{}, []byte(" text\r\n"), {0, 0xff, 0}, noise(maxBlob)} {
		key := strconv.Itoa(i)
		if err := cmp.Or(s.puts(ctx, key, blob), s.holds(ctx, key, blob), s.deletes(ctx, key)); err != nil {
			return err
		}
	}
	return nil
}

func checkRepeat(ctx context.Context, s *subject) error {
	blob := noise(100)
	return cmp.Or(
		errors.Join(together(4, func(int) error { return s.puts(ctx, "k", blob) })...),
		s.puts(ctx, "k", blob), s.holds(ctx, "k", blob), s.lists(ctx, "k"), s.deletes(ctx, "k"))
}

func checkDelete(ctx context.Context, s *subject) error {
	blob := noise(100)
	return cmp.Or(
		s.puts(ctx, "a", blob), s.puts(ctx, "a-b", blob), s.holds(ctx, "a", blob), s.lists(ctx, "a", "a-b"),
		s.deletes(ctx, "a"), s.lacks(ctx, "a"), s.lists(ctx, "a-b"), s.holds(ctx, "a-b", blob),
		s.puts(ctx, "a", blob), s.holds(ctx, "a", blob), s.deletes(ctx, "a", "a-b"), s.lists(ctx))
}

func checkKeys(ctx context.Context, s *subject) error {
	long := strings.Repeat("k", 99)
	keys := []string{"0", "00", "a", "a-b", "a--b", "nul", long + "1", long + "2"}
	var errs []error
	for _, key := range keys {
		errs = append(errs, s.puts(ctx, key, []byte(key)))
	}
	for _, key := range keys {
		errs = append(errs, s.holds(ctx, key, []byte(key)))
	}
	return cmp.Or(cmp.Or(errs...), s.lists(ctx, keys...), s.deletes(ctx, keys...))
}

func checkQueues(ctx context.Context, s *subject) error {
	long := strings.Repeat("long", 1000)
	names := []string{
		"alerts", "Alerts", "alerts ", "alerts-k", "alerts/k", "alerts.k", "alerts_k", "/", ".", "..",
		"a=b,c", "*", "%2F", "a\nb", "a\x00b", "\xff", "\xfe", "警报", "\u00e9", "e\u0301", long + "1", long + "2",
	}
	var errs []error
	each := func(step func(q *subject, own string) error) {
		for i, name := range names {
			errs = append(errs, step(&subject{s.Store, name}, "own-"+strconv.Itoa(i)))
		}
	}
	each(func(q *subject, own string) error {
		return cmp.Or(q.puts(ctx, "k", []byte(own)), q.puts(ctx, own, []byte(own)))
	})
	each(func(q *subject, own string) error {
		return cmp.Or(q.lists(ctx, "k", own), q.holds(ctx, "k", []byte(own)), q.deletes(ctx, "k", own))
	})
	return cmp.Or(errs...)
}

// checkListing goes past 100 keys, a common size for a page.
func checkListing(ctx context.Context, s *subject) error {
	keys := make([]string, 104)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	shares := slices.Collect(slices.Chunk(keys, len(keys)/8))
	put := together(len(shares), func(i int) (err error) {
		for _, key := range shares[i] {
			err = cmp.Or(err, s.puts(ctx, key, []byte(key)))
		}
		return err
	})
	return cmp.Or(cmp.Or(put...), s.lists(ctx, keys...),
		cmp.Or(together(len(shares), func(i int) error { return s.deletes(ctx, shares[i]...) })...))
}

func checkAtomicPut(ctx context.Context, s *subject) error {
	blob := noise(maxBlob)
	for round := range 3 {
		key := strconv.Itoa(round)
		done := make(chan struct{})
		errs := together(3, func(i int) error {
			if i == 0 {
				defer close(done)
				return s.puts(ctx, key, blob)
			}
			for {
				if err := peek(ctx, s, key, blob, i == 1); err != nil {
					return err
				}
				select {
				case <-done:
					return nil
				default:
				}
			}
		})
		if err := cmp.Or(cmp.Or(errs...), s.deletes(ctx, key)); err != nil {
			return err
		}
	}
	return nil
}

// peek looks at a blob that is being put. It must be absent or whole, and whole
// once it is listed.
func peek(ctx context.Context, s *subject, key string, blob []byte, byListing bool) error {
	if !byListing {
		if err := s.holds(ctx, key, blob); !errors.Is(err, flush.ErrNotFound) {
			return err
		}
		return nil
	}
	if keys, err := s.List(ctx, s.queue); err != nil || len(keys) == 0 {
		return err
	} else if !slices.Equal(keys, []string{key}) {
		return fmt.Errorf("a List during the put of %q: got %q", key, keys)
	}
	return s.holds(ctx, key, blob)
}

func checkOneWinner(ctx context.Context, s *subject) error {
	for round := range 10 {
		key := strconv.Itoa(round)
		if err := s.puts(ctx, key, noise(100)); err != nil {
			return err
		}
		winners := 0
		for _, err := range together(8, func(int) error { return s.Delete(ctx, s.queue, key) }) {
			if err == nil {
				winners++
			} else if err := wantNotFound(err); err != nil {
				return s.failure("Delete", key, err)
			}
		}
		if winners != 1 {
			return s.failure("Delete", key, fmt.Errorf("%d of 8 callers got nil", winners))
		}
	}
	return nil
}

// checkContext allows a call to succeed in spite of the context, as one to
// memory would, but not to give a wrong answer because of it.
func checkContext(ctx context.Context, s *subject) error {
	ended, cancel := context.WithCancel(ctx)
	cancel()
	blob := noise(100)
	honest := func(err error) error {
		if errors.Is(err, context.Canceled) && !errors.Is(err, flush.ErrNotFound) {
			return nil
		}
		return err
	}
	if err := s.puts(ended, "k", blob); err == nil {
		if err := s.holds(ctx, "k", blob); err != nil {
			return fmt.Errorf("the Put returned nil, but: %w", err)
		}
	}
	return cmp.Or(s.puts(ctx, "k", blob), honest(s.holds(ended, "k", blob)), honest(s.lists(ended, "k")), s.deletes(ctx, "k"))
}

// together makes n calls at the same moment.
func together(n int, call func(i int) error) []error {
	errs := make([]error, n)
	start := make(chan struct{})
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			<-start
			errs[i] = call(i)
		})
	}
	close(start)
	wg.Wait()
	return errs
}
