package delivery

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

// start returns the queue of a new process. Those of one test have the same name.
func start(t *testing.T, d *destination, store flush.Store) (*flush.Queue[string], *logtest.Log) {
	return sinktest.Queue(t, d.newSink(), flush.QueueOptions{Store: store})
}

func stop(t *testing.T, q *flush.Queue[string]) flush.Stats {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 9*time.Second)
	defer cancel()
	expect.NoError(t, q.OnShutdown(ctx))
	return q.Stats()
}

func park(t *testing.T, d *destination, store flush.Store, messages []string) {
	t.Helper()
	d.answer(always(http.StatusServiceUnavailable))
	q, _ := start(t, d, store)
	sinktest.Send(t, q, messages...)
	expect.Equal(t, "parked", stop(t, q).Parked, int64(len(messages)))
}

// wantArrived checks that exactly these messages have arrived, once each and in any
// order, and that the store is empty.
func wantArrived(t *testing.T, d *destination, store flush.Store, want []string) {
	t.Helper()
	if got := slices.Sorted(slices.Values(d.messages())); !slices.Equal(got, want) {
		t.Errorf("%d messages have arrived, %d of them different; want %d", len(got), len(slices.Compact(got)), len(want))
	}
	expect.Equal(t, "blobs left", len(expect.Must(store.List(t.Context(), t.Name()))), 0)
}

func TestADestinationThatRefusesEverythingCostsNoMessage(t *testing.T) {
	onEverySinkAndStore(t, func(t *testing.T, d *destination, store flush.Store) {
		messages := sinktest.Numbered(500)
		park(t, d, store, messages)
		d.answer(always(http.StatusBadRequest))
		for _, life := range []time.Duration{time.Second, 3 * time.Minute} {
			q, log := start(t, d, store)
			time.Sleep(life)
			if life > time.Minute && len(log.Errors("400")) == 0 {
				t.Errorf("the log has no error about the destination:\n%s", log)
			}
			expect.Equal(t, "rejected", stop(t, q).Rejected, 0)
		}

		q, _ := start(t, d, store)
		time.Sleep(2 * time.Minute)
		d.answer(always(http.StatusOK))
		time.Sleep(2 * time.Minute)
		expect.Equal(t, "rejected after the repair", stop(t, q).Rejected, 0)
		wantArrived(t, d, store, messages)
	})
}

func TestATrickleOfRefusedMessagesIsKept(t *testing.T) {
	onEverySinkAndStore(t, func(t *testing.T, d *destination, store flush.Store) {
		d.answer(always(http.StatusBadRequest))
		q, _ := start(t, d, store)
		messages := sinktest.Numbered(20)
		for _, message := range messages {
			sinktest.Send(t, q, message)
			time.Sleep(15 * time.Second)
		}
		d.answer(always(http.StatusOK))
		time.Sleep(2 * time.Minute)
		expect.Equal(t, "rejected", stop(t, q).Rejected, 0)
		wantArrived(t, d, store, messages)
	})
}

func TestOneBadMessageDoesNotHoldUpTheOthers(t *testing.T) {
	for name, c := range map[string]struct{ status, position int }{
		"400 first": {400, 0}, "403 inside": {403, 90}, "500 first": {500, 0}, "502 inside": {502, 63},
	} {
		t.Run(name, func(t *testing.T) {
			onEverySinkAndStore(t, func(t *testing.T, d *destination, store flush.Store) {
				messages := sinktest.Numbered(181)
				park(t, d, store, messages)
				d.answer(onlyFor(messages[c.position], c.status))
				q, _ := start(t, d, store)
				time.Sleep(2 * time.Minute)
				expect.Equal(t, "arrived after two minutes", len(d.messages()), 180)
				expect.Equal(t, "parked", stop(t, q).Parked, 1)

				d.answer(always(http.StatusOK))
				q, _ = start(t, d, store)
				expect.Equal(t, "delivered by the next process", stop(t, q).Delivered, 1)
				wantArrived(t, d, store, messages)
			})
		})
	}
}

func TestAPassingRefusalCostsNoMessage(t *testing.T) {
	for status, lasts := range map[int]time.Duration{400: 2 * time.Second, 409: 15 * time.Second} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			onEverySinkAndStore(t, func(t *testing.T, d *destination, store flush.Store) {
				d.answer(always(status))
				q, _ := start(t, d, store)
				sinktest.Send(t, q, "lone")
				expect.NoError(t, q.Sync(t.Context()))
				time.Sleep(lasts)
				d.answer(always(http.StatusOK))
				time.Sleep(time.Minute)
				expect.Equal(t, "stats", stop(t, q), flush.Stats{Accepted: 1, Delivered: 1})
				wantArrived(t, d, store, []string{"lone"})
			})
		})
	}
}

func TestAnOutageWith500CostsNoMessage(t *testing.T) {
	onEverySinkAndStore(t, func(t *testing.T, d *destination, store flush.Store) {
		d.answer(always(http.StatusInternalServerError))
		q, _ := start(t, d, store)
		messages := sinktest.Numbered(200)
		sinktest.Send(t, q, messages...)
		time.Sleep(3 * time.Minute)

		// The destination recovers slowly: one call in five still fails.
		random := rand.New(rand.NewPCG(1, 1))
		d.answer(func(string) int { return []int{200, 200, 200, 200, 500}[random.IntN(5)] })
		time.Sleep(5 * time.Minute)
		expect.Equal(t, "rejected", stop(t, q).Rejected, 0)
		wantArrived(t, d, store, messages)
	})
}
