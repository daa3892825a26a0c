package storetest_test

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/storetest"
)

// mapStore is the smallest store that passes. A real one must outlive the process.
type mapStore struct{ blobs sync.Map }

type address struct{ queue, key string }

func (s *mapStore) Put(_ context.Context, queue, key string, blob []byte) error {
	s.blobs.Store(address{queue, key}, slices.Clone(blob))
	return nil
}

func (s *mapStore) List(_ context.Context, queue string) (keys []string, _ error) {
	for at := range s.blobs.Range {
		if at := at.(address); at.queue == queue {
			keys = append(keys, at.key)
		}
	}
	return keys, nil
}

func (s *mapStore) Get(_ context.Context, queue, key string) ([]byte, error) {
	blob, ok := s.blobs.Load(address{queue, key})
	if !ok {
		return nil, flush.ErrNotFound
	}
	return slices.Clone(blob.([]byte)), nil
}

func (s *mapStore) Delete(_ context.Context, queue, key string) error {
	if _, ok := s.blobs.LoadAndDelete(address{queue, key}); !ok {
		return flush.ErrNotFound
	}
	return nil
}

func ExampleCheck() {
	ctx := context.Background() // in a test, t.Context()
	err := storetest.Check(ctx, &mapStore{})
	fmt.Println(err)
	// Output: <nil>
}
