//go:build unix

package replica

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
)

var errInjected = errors.New("injected fault")

// unreliably runs call, but at the plan's rates fails instead, or as well.
func (r *Replica) unreliably(call func() error) error {
	switch roll := r.roll(); {
	case roll < r.RefusalRate:
		return errInjected
	case roll < r.RefusalRate+r.LossRate:
		_ = call()
		return errInjected
	}
	return call()
}

// FlakyProxy puts the plan's faults beneath secretstore, which must read them rightly.
func (r *Replica) FlakyProxy(next http.RoundTripper) http.RoundTripper { return flakyProxy{r, next} }

type flakyProxy struct {
	replica *Replica
	next    http.RoundTripper
}

func (p flakyProxy) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	err = p.replica.unreliably(func() error {
		resp, err = p.next.RoundTrip(req) //nolint:bodyclose // it is returned, or closed below
		return err
	})
	if !errors.Is(err, errInjected) {
		return resp, err
	}
	if resp != nil {
		resp.Body.Close()
	}
	return answering(http.StatusServiceUnavailable).RoundTrip(req)
}

// store reports each call to the real store.
type store struct {
	*Replica
	inner   flush.Store
	writing atomic.Int32
	stored  sync.Map // the IDs of the messages that it has seen in a blob
}

func (s *store) Put(ctx context.Context, queue, key string, blob []byte) error {
	s.report(Event{Kind: "key", Key: key})
	err := s.write(func() error { return s.inner.Put(ctx, queue, key, blob) })
	if err == nil {
		items, known := s.open(blob)
		kind := "put"
		switch {
		case len(items) == 0:
			kind, _, _ = strings.Cut(key, "-") // a heartbeat is "alive", and a farewell "left"
		case known:
			kind = "copy"
		}
		s.report(Event{Kind: kind, Items: items})
	}
	return err
}

func (s *store) List(ctx context.Context, queue string) (keys []string, err error) {
	err = s.call(func() error {
		keys, err = s.inner.List(ctx, queue)
		return err
	})
	if err == nil {
		s.report(Event{Kind: "list"})
	}
	return keys, err
}

func (s *store) Get(ctx context.Context, queue, key string) (blob []byte, err error) {
	err = s.call(func() error {
		blob, err = s.inner.Get(ctx, queue, key)
		return err
	})
	if err == nil {
		items, _ := s.open(blob)
		s.report(Event{Kind: "get", Items: items})
	}
	return blob, err
}

func (s *store) Delete(ctx context.Context, queue, key string) error {
	err := s.write(func() error { return s.inner.Delete(ctx, queue, key) })
	if err == nil {
		s.report(Event{Kind: "delete"})
	}
	return err
}

// open returns the messages of a blob, and whether one of them was in an earlier blob.
func (s *store) open(blob []byte) (items []flush.Item[string], known bool) {
	var content struct{ Messages []flush.Item[string] }
	check(json.Unmarshal(blob, &content))
	for _, item := range content.Messages {
		_, seen := s.stored.LoadOrStore(item.ID, true)
		known = known || seen
	}
	return content.Messages, known
}

func (s *store) write(f func() error) error {
	s.writing.Add(1)
	defer s.writing.Add(-1)
	err := s.call(f)
	if err != nil && !errors.Is(err, flush.ErrNotFound) {
		s.report(Event{Kind: "error"})
	}
	return err
}

func (s *store) call(f func() error) (err error) {
	if s.SlowStore {
		time.Sleep(time.Duration(70+230*s.roll()) * time.Millisecond)
	}
	if s.Store.Dir != "" {
		err = s.unreliably(f)
	} else {
		err = f() // FlakyProxy has the faults
	}
	if errors.Is(err, flush.ErrNotFound) {
		s.report(Event{Kind: "lost race"})
	}
	return err
}
