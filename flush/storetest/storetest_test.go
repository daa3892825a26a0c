package storetest_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/storetest"
)

// Each of these is a mapStore with one fault.
type (
	ownNotFound  struct{ mapStore }
	trims        struct{ mapStore }
	tooSmall     struct{ mapStore }
	createOnly   struct{ mapStore }
	neverDeletes struct{ mapStore }
	shortKeys    struct{ mapStore }
	foldsCase    struct{ mapStore }
	onePage      struct{ mapStore }
	dropsLatePut struct{ mapStore }
	hidesErrors  struct{ mapStore }
	torn         struct {
		mapStore
		seen chan struct{}
	}
	checksThenDeletes struct {
		mapStore
		checked sync.WaitGroup
	}
)

func (s *ownNotFound) Get(ctx context.Context, queue, key string) ([]byte, error) {
	blob, err := s.mapStore.Get(ctx, queue, key)
	if err != nil {
		return nil, errors.New("no rows")
	}
	return blob, nil
}

func (s *trims) Put(ctx context.Context, queue, key string, blob []byte) error {
	return s.mapStore.Put(ctx, queue, key, bytes.TrimSpace(blob))
}

func (s *tooSmall) Put(ctx context.Context, queue, key string, blob []byte) error {
	return s.mapStore.Put(ctx, queue, key, blob[:min(len(blob), 999_999)])
}

func (s *createOnly) Put(ctx context.Context, queue, key string, blob []byte) error {
	if _, err := s.Get(ctx, queue, key); err == nil {
		return errors.New("already exists")
	}
	return s.mapStore.Put(ctx, queue, key, blob)
}

func (s *neverDeletes) Delete(ctx context.Context, queue, key string) error {
	_, err := s.Get(ctx, queue, key)
	return err
}

func (s *shortKeys) Put(ctx context.Context, queue, key string, blob []byte) error {
	return s.mapStore.Put(ctx, queue, key[:min(len(key), 63)], blob)
}

func (s *foldsCase) List(ctx context.Context, queue string) ([]string, error) {
	return s.mapStore.List(ctx, strings.ToLower(queue))
}

func (s *onePage) List(ctx context.Context, queue string) ([]string, error) {
	keys, err := s.mapStore.List(ctx, queue)
	return keys[:min(len(keys), 100)], err
}

func (s *dropsLatePut) Put(ctx context.Context, queue, key string, blob []byte) error {
	if ctx.Err() != nil {
		return nil
	}
	return s.mapStore.Put(ctx, queue, key, blob)
}

func (s *hidesErrors) Get(ctx context.Context, queue, key string) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, flush.ErrNotFound
	}
	return s.mapStore.Get(ctx, queue, key)
}

// The two races are staged in the rule's own queue, so that they always happen.
const atomicQueue, winnerQueue = "storetest-7", "storetest-8"

func (s *torn) Put(ctx context.Context, queue, key string, blob []byte) error {
	if queue == atomicQueue {
		_ = s.mapStore.Put(ctx, queue, key, blob[:1])
		<-s.seen
	}
	return s.mapStore.Put(ctx, queue, key, blob)
}

func (s *torn) Get(ctx context.Context, queue, key string) ([]byte, error) {
	blob, err := s.mapStore.Get(ctx, queue, key)
	if queue == atomicQueue && len(blob) == 1 {
		s.seen <- struct{}{}
	}
	return blob, err
}

func (s *checksThenDeletes) Put(ctx context.Context, queue, key string, blob []byte) error {
	if queue == winnerQueue {
		s.checked.Add(8)
	}
	return s.mapStore.Put(ctx, queue, key, blob)
}

func (s *checksThenDeletes) Delete(ctx context.Context, queue, key string) error {
	_, err := s.Get(ctx, queue, key)
	if queue == winnerQueue {
		s.checked.Done()
		s.checked.Wait()
	}
	_ = s.mapStore.Delete(ctx, queue, key)
	return err
}

func TestCheckNamesTheRuleThatAStoreBreaks(t *testing.T) {
	for _, tc := range []struct {
		store flush.Store
		rule  string
	}{
		{&ownNotFound{}, "a missing key is ErrNotFound"},
		{&trims{}, "blobs come back unchanged"},
		{&tooSmall{}, "blobs come back unchanged"},
		{&createOnly{}, "a repeated put succeeds"},
		{&neverDeletes{}, "a deleted blob is gone"},
		{&shortKeys{}, "every key works"},
		{&foldsCase{}, "queues are kept apart"},
		{&onePage{}, "a listing is complete"},
		{&torn{seen: make(chan struct{}, 2)}, "a put is atomic"},
		{&checksThenDeletes{}, "one caller wins a delete"},
		{&dropsLatePut{}, "an ended context is obeyed"},
		{&hidesErrors{}, "an ended context is obeyed"},
	} {
		if err := storetest.Check(t.Context(), tc.store); err == nil || !strings.Contains(err.Error(), tc.rule+": ") {
			t.Errorf("%T: got %v, want a failure of %q", tc.store, err, tc.rule)
		}
	}
}

func TestCheckLeavesAGoodStoreEmpty(t *testing.T) {
	var store mapStore
	if err := storetest.Check(t.Context(), &store); err != nil {
		t.Fatal(err)
	}
	for at := range store.blobs.Range {
		t.Errorf("%.60q is left", at)
	}
}
