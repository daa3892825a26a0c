package flush_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

func hangingStore() flush.Store {
	return newStore().through(func(ctx context.Context, _ string, _ func() error) error {
		<-ctx.Done()
		return ctx.Err()
	})
}

// pickUp starts the next pod's queue, and returns what it has delivered soon after.
func pickUp[T any](t *testing.T, store *memStore, opts flush.QueueOptions) *flushtest.Sink[T] {
	sink := &flushtest.Sink[T]{}
	opts.Store = store.plain()
	newQueue(t, sink, opts)
	synctest.Wait()
	return sink
}

func TestNextQueueGetsTheBacklogWithIDsAndTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logtest.Log
		store, down := newStore(), failFirst(math.MaxInt, errDown)
		q := newQueue(t, down, flush.QueueOptions{Store: store.plain(), Logger: log.Logger()})
		send(t, q, upTo(100)...)
		pass(time.Second)
		took, err := stop(q)
		expect.Equal(t, "error", err, nil)
		expect.Equal(t, "took", took, parkAt)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 100, Parked: 100})
		expect.Equal(t, "errors logged", len(log.Errors()), 0)

		sink := pickUp[int](t, store, flush.QueueOptions{})
		same(t, sink.Values(), upTo(100))
		expect.Equal(t, "ID", sink.Items()[0].ID, down.offered[0].ID)
		expect.Equal(t, "time", sink.Items()[0].Time.Equal(down.offered[0].Time), true)
		expect.Equal(t, "blobs left", len(store.content()), 0)
	})
}

func TestParksWhileTheDrainHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore()
		q := newQueue(t, slowSink[int](time.Hour), flush.QueueOptions{Store: store.plain()})
		send(t, q, 0)
		_, err := stop(flush.ShutdownFunc(func(ctx context.Context) error {
			_ = q.OnShutdown(ctx)
			time.Sleep(parkAt + 500*time.Millisecond)
			expect.Equal(t, "parked by now", q.Stats().Parked, 1)
			send(t, q, 1)
			<-ctx.Done()
			return nil
		}))
		expect.Equal(t, "overran", errors.Is(err, flush.ErrCeilingExceeded), true)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 2, Parked: 2})
		same(t, pickUp[int](t, store, flush.QueueOptions{}).Values(), upTo(2))
	})
}

func TestParksWhenServingEndsWithoutASignal(t *testing.T) {
	for name, c := range map[string]struct {
		end     func(*window.Window, error)
		inState bool
		took    time.Duration
	}{
		"a runnable fails":                      {(*window.Window).Fail, false, parkAt},
		"a runnable fails, and no hook is run":  {(*window.Window).Fail, true, 2 * time.Second},
		"the lease is lost":                     {(*window.Window).Abort, false, 1500 * time.Millisecond},
		"the lease is lost, and no hook is run": {(*window.Window).Abort, true, 1900 * time.Millisecond},
	} {
		run(t, name, func(t *testing.T) {
			store, p, failure := newStore(), newProcess(immortal), errors.New("failure")
			q := newQueue(t, slowSink[int](time.Hour), flush.QueueOptions{Store: store.through(p.do)})
			part := window.PartOf(q)
			if c.inState {
				part = window.StatePart("state", flush.ShutdownFunc(q.OnShutdown))
			}
			w := window.New(window.Config{Budget: budget.Budget{Option: grace}, Values: t.Context()})
			expect.Equal(t, "Join", w.Join(part), nil)
			send(t, q, upTo(3)...)
			synctest.Wait()

			start := time.Now()
			err := w.Run(t.Context(), func() { c.end(w, failure) }).Err
			between(t, "took", time.Since(start), c.took, c.took+100*time.Millisecond)
			expect.Equal(t, "returns the cause", errors.Is(err, failure), true)
			p.kill() // The process exits.
			next := pickUp[int](t, store, flush.QueueOptions{})
			if c.inState { // No shutdown has stopped that queue, so it has said no farewell.
				pass(35 * time.Second)
			}
			same(t, next.Values(), upTo(3))
		})
	}
}

func TestWhatADrainSendsIsParkedInFewBlobs(t *testing.T) {
	// A small queue parks soon enough to refuse nothing.
	for opts, mostBlobs := range map[flush.QueueOptions]int{{}: 32, {Capacity: 20}: 32, {MaxBytes: 60}: 32} {
		run(t, fmt.Sprint(opts.Capacity, " messages ", opts.MaxBytes, " bytes"), func(t *testing.T) {
			store := newStore()
			opts.Store = store.plain()
			q := newQueue(t, failingSink[int](flush.RetryAfter(errDown, time.Hour)), opts)
			took, err := stop(flush.ShutdownFunc(func(ctx context.Context) error {
				errs := []error{q.OnShutdown(ctx)}
				for i := range 500 {
					time.Sleep(10 * time.Millisecond)
					errs = append(errs, q.Send(i))
				}
				return errors.Join(errs...)
			}))
			expect.Equal(t, "error", err, nil)
			between(t, "took", took, 5*time.Second, 5020*time.Millisecond)
			if blobs := len(store.content()); blobs > mostBlobs {
				t.Errorf("got %d blobs, want at most %d", blobs, mostBlobs)
			}
			same(t, pickUp[int](t, store, flush.QueueOptions{}).Values(), upTo(500))
		})
	}
}

func TestWhatTheStoreDoesNotConfirmIsAbandoned(t *testing.T) {
	for cause, newStore := range map[string]func() flush.Store{
		"no permission":     func() flush.Store { return newStore().failing("put", errors.New("no permission")) },
		"deadline exceeded": hangingStore,
		"a slow refusal": func() flush.Store { // the deadline cuts its last try short
			return newStore().through(func(ctx context.Context, _ string, _ func() error) error {
				if err := sleep.For(ctx, 600*time.Millisecond); err != nil {
					return err
				}
				return errors.New("a slow refusal")
			})
		},
		"panic: boom": func() flush.Store {
			return newStore().through(func(context.Context, string, func() error) error { panic("boom") })
		},
		"parking failed": func() flush.Store {
			return newStore().through(func(context.Context, string, func() error) error { time.Sleep(time.Hour); return nil })
		},
	} {
		run(t, cause, func(t *testing.T) {
			var log logtest.Log
			q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: newStore(), Logger: log.Logger()})
			send(t, q, 1, 2)
			took, err := stop(q)
			between(t, "took", took, parkAt, ceiling-time.Millisecond)
			mentions(t, err, "2 message(s) abandoned", cause, errDown.Error())
			expect.Equal(t, "lines", len(log.Errors("2 message(s) abandoned", cause)), 1)
			expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 2, Abandoned: 2})
			pass(2 * time.Hour)
		})
	}
}

func TestParkingRetriesAPassingError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mended := time.Now().Add(parkAt + 500*time.Millisecond)
		store := newStore().through(func(_ context.Context, op string, apply func() error) error {
			if op == "put" && time.Now().Before(mended) {
				return errDown
			}
			return apply()
		})
		q := newQueue(t, failingSink[int](errDown), flush.QueueOptions{Store: store})
		send(t, q, 1)
		_, err := stop(q)
		expect.Equal(t, "error", err, nil)
	})
}

func TestUnreachableStoreDoesNotDelayACleanStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logtest.Log
		q := newQueue(t, &flushtest.Sink[int]{}, flush.QueueOptions{Store: hangingStore(), Logger: log.Logger()})
		send(t, q, 1)
		pass(time.Second)
		took, err := stop(q)
		expect.Equal(t, "error", err, nil)
		expect.Equal(t, "took", took, 0)
		pass(time.Minute)
		expect.Equal(t, "errors logged", len(log.Errors()), 0)
	})
}

func TestParkingLimits(t *testing.T) {
	run(t, "a large backlog is split, in order", func(t *testing.T) {
		store := newStore()
		var values []string
		for i := range 12 {
			values = append(values, strings.Repeat(string(rune('a'+i)), 200<<10))
		}
		values = append(values, strings.Repeat("<", 899<<10))
		park(t, store, values...)
		for _, blob := range store.content() {
			expect.Equal(t, "the blob fits a Secret", len(blob) <= 1_000_000, true)
		}
		got := pickUp[string](t, store, flush.QueueOptions{}).Values()
		expect.Equal(t, "all, in order", strings.Join(got, ",") == strings.Join(values, ","), true)
	})
}
