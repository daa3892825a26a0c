package flush_test

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
)

const (
	queueName = "shop-alerts"
	immortal  = math.MaxInt64

	grace   = 10 * time.Second
	ceiling = 9 * time.Second
	parkAt  = 8 * time.Second
)

var errDown = errors.New("service is down")

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // each shutdown would log there
	logf.SetLogger(logr.Discard())
	goleak.VerifyTestMain(m)
}

// run is a subtest on a fake clock.
func run(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// newQueue returns a queue that is closed when the test ends.
func newQueue[T any](t testing.TB, sink flush.Sink[T], opts flush.QueueOptions) *flush.Queue[T] {
	t.Helper()
	q, err := flush.NewQueue(queueName, sink, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = q.OnShutdown(t.Context()) }) // that context has ended by now
	return q
}

func send[T any](t testing.TB, q *flush.Queue[T], values ...T) {
	t.Helper()
	for _, v := range values {
		if err := q.Send(v); err != nil {
			t.Fatal(err)
		}
	}
}

func upTo(n int) []int {
	values := make([]int, n)
	for i := range values {
		values[i] = i
	}
	return values
}

func slowSink[T any](delay time.Duration) *flushtest.Sink[T] {
	sink := &flushtest.Sink[T]{}
	sink.SetDelay(delay)
	return sink
}

func failingSink[T any](err error) *flushtest.Sink[T] {
	sink := &flushtest.Sink[T]{}
	sink.SetError(err)
	return sink
}

// stop shuts state down, and returns how long that took. It leaves out the fraction
// of a millisecond that the window may wait for goroutines that are about to end.
func stop(state flush.AppShutdown) (time.Duration, error) {
	start := time.Now()
	err := flushtest.Shutdown(grace, state)
	return time.Since(start).Truncate(time.Millisecond), err
}

// pass lets d pass, and everything that is due then happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func same[V comparable](t testing.TB, got, want []V) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %d values %v, want %d values %v", len(got), got[:min(len(got), 20)], len(want), want[:min(len(want), 20)])
	}
}

func between(t testing.TB, what string, got, low, high time.Duration) {
	t.Helper()
	if got < low || got > high {
		t.Errorf("%s: got %v, want %v to %v", what, got, low, high)
	}
}

func mentions(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func abandoned(err error) int {
	if e, ok := errors.AsType[*flush.AbandonedError](err); ok {
		return e.Count
	}
	return 0
}

// memStore is a store in memory. It puts the name of any queue but the usual one before its keys.
type memStore struct {
	mu    sync.Mutex
	blobs map[string][]byte
	calls map[string]int
	bytes int // that were put
}

func newStore() *memStore { return &memStore{blobs: map[string][]byte{}, calls: map[string]int{}} }

// through returns a view of s in which around decides whether and how each
// operation is applied.
func (s *memStore) through(around func(context.Context, string, func() error) error) flush.Store {
	return storeView{s, around}
}

func (s *memStore) plain() flush.Store {
	return s.through(func(_ context.Context, _ string, apply func() error) error { return apply() })
}

func (s *memStore) failing(failingOp string, err error) flush.Store {
	return s.through(func(_ context.Context, op string, apply func() error) error {
		if op == failingOp {
			return err
		}
		return apply()
	})
}

// slow returns a view of s in which each operation takes effect after a delay,
// whether or not its caller still waits.
func (s *memStore) slow(delay func() time.Duration) flush.Store {
	return s.through(func(_ context.Context, _ string, apply func() error) error {
		time.Sleep(delay())
		return apply()
	})
}

func (s *memStore) written() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bytes
}

func (s *memStore) content() map[string][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.blobs)
}

func (s *memStore) count(op string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[op]
}

type storeView struct {
	*memStore
	around func(ctx context.Context, op string, apply func() error) error
}

func (v storeView) do(ctx context.Context, op, key string, f func()) error {
	return v.around(ctx, op, func() error {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.calls[op]++
		if _, found := v.blobs[key]; !found && (op == "get" || op == "delete") {
			return flush.ErrNotFound
		}
		f()
		return nil
	})
}

func prefix(queue string) string {
	if queue == queueName {
		return ""
	}
	return queue + " "
}

func (v storeView) Put(ctx context.Context, queue, key string, blob []byte) error {
	key = prefix(queue) + key
	return v.do(ctx, "put", key, func() { v.blobs[key], v.bytes = blob, v.bytes+len(blob) })
}

func (v storeView) List(ctx context.Context, queue string) (keys []string, err error) {
	err = v.do(ctx, "list", "", func() {
		for name := range v.blobs {
			if key, ok := strings.CutPrefix(name, prefix(queue)); ok && !strings.Contains(key, " ") {
				keys = append(keys, key)
			}
		}
	})
	return keys, err
}

func (v storeView) Get(ctx context.Context, queue, key string) (blob []byte, err error) {
	key = prefix(queue) + key
	err = v.do(ctx, "get", key, func() { blob = v.blobs[key] })
	return blob, err
}

func (v storeView) Delete(ctx context.Context, queue, key string) error {
	key = prefix(queue) + key
	return v.do(ctx, "delete", key, func() { delete(v.blobs, key) })
}

var errKilled = errors.New("the process was killed")

// process stands for one that can be killed. From then on, no call of its queue
// has any effect.
type process struct {
	steps, lastStep atomic.Int64
}

// newProcess returns a process that dies at the given step. Each call to its sink
// or store is two steps: one before it takes effect, and one before it returns.
func newProcess(diesAt int64) *process {
	p := &process{}
	p.lastStep.Store(diesAt - 1)
	return p
}

func (p *process) kill()      { p.lastStep.Store(-1) }
func (p *process) dead() bool { return p.steps.Load() > p.lastStep.Load() }

func (p *process) do(_ context.Context, _ string, apply func() error) error {
	if p.steps.Add(1); p.dead() {
		return errKilled
	}
	err := apply()
	if p.steps.Add(1); p.dead() {
		return errKilled
	}
	return err
}

func inProcess[T any](p *process, sink flush.Sink[T]) flush.Sink[T] {
	return flush.SinkFunc[T](func(ctx context.Context, batch []flush.Item[T]) (n int, err error) {
		err = p.do(ctx, "deliver", func() error { n, err = sink.Deliver(ctx, batch); return err })
		return n, err
	})
}

func sorted(values []int) []int { return slices.Sorted(slices.Values(values)) }

func atMost(t testing.TB, what string, got, limit int) {
	t.Helper()
	if got > limit {
		t.Errorf("%s: got %d, want at most %d", what, got, limit)
	}
}

// park leaves values in the store, as a pod whose sink is down does.
func park[T any](t testing.TB, store *memStore, values ...T) {
	t.Helper()
	view := store.failing("list", errors.New("not looking"))
	q := newQueue(t, failingSink[T](flush.RetryAfter(errDown, time.Hour)), flush.QueueOptions{Store: view, Capacity: len(values)})
	send(t, q, values...)
	if _, err := stop(q); err != nil || q.Stats().Parked != int64(len(values)) {
		t.Fatalf("parking: %v, %+v", err, q.Stats())
	}
}
