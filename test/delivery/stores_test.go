package delivery

import (
	"context"
	"os"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/secretstore"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Run(m)) }

// onEverySinkAndStore runs test on a fake clock, with an empty store each time.
func onEverySinkAndStore(t *testing.T, test func(*testing.T, *destination, flush.Store)) {
	stores := map[string]func(*testing.T) flush.Store{
		"dirstore": func(t *testing.T) flush.Store { return expect.Must(dirstore.New(t.TempDir())) },
		"secretstore": func(t *testing.T) flush.Store {
			return outsideTheBubble(t, expect.Must(secretstore.New(testenv.Config(t), secretstore.Options{Namespace: testenv.Namespace(t)})))
		},
	}
	for _, service := range services {
		for name, newStore := range stores {
			t.Run(service.name+"/"+name, func(t *testing.T) {
				store := newStore(t)
				synctest.Test(t, func(t *testing.T) { test(t, &destination{service: service}, store) })
			})
		}
	}
}

// outsideStore makes its calls outside the bubble of testing/synctest, whose clock
// would never move again once it held a connection. The clock stands still during
// a call.
type outsideStore struct {
	store flush.Store
	calls chan func(context.Context)
}

func outsideTheBubble(t *testing.T, store flush.Store) flush.Store {
	s, ctx := outsideStore{store, make(chan func(context.Context))}, t.Context()
	go func() {
		for call := range s.calls {
			call(ctx)
		}
	}()
	t.Cleanup(func() { close(s.calls) })
	return s
}

func (s outsideStore) do(call func(context.Context)) {
	var running sync.Mutex // a channel made here could not be used outside
	running.Lock()
	s.calls <- func(ctx context.Context) {
		defer running.Unlock()
		call(ctx)
	}
	running.Lock()
	defer running.Unlock()
}

func (s outsideStore) Put(_ context.Context, queue, key string, blob []byte) (err error) {
	s.do(func(ctx context.Context) { err = s.store.Put(ctx, queue, key, blob) })
	return err
}

func (s outsideStore) List(_ context.Context, queue string) (keys []string, err error) {
	s.do(func(ctx context.Context) { keys, err = s.store.List(ctx, queue) })
	return keys, err
}

func (s outsideStore) Get(_ context.Context, queue, key string) (blob []byte, err error) {
	s.do(func(ctx context.Context) { blob, err = s.store.Get(ctx, queue, key) })
	return blob, err
}

func (s outsideStore) Delete(_ context.Context, queue, key string) (err error) {
	s.do(func(ctx context.Context) { err = s.store.Delete(ctx, queue, key) })
	return err
}
