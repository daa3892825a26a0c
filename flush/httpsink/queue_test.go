package httpsink_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

// failure is one way in which a receiver fails.
type failure struct {
	status     int // or hangs, or closes
	retryAfter string
}

const hangs, closes = -1, -2

// receiver takes every message for which fails returns false.
type receiver struct {
	failure failure
	fails   func(text string) bool

	mu      sync.Mutex
	arrived []string
}

func (r *receiver) RoundTrip(req *http.Request) (*http.Response, error) {
	defer req.Body.Close()
	var event struct{ Data string }
	if err := json.NewDecoder(req.Body).Decode(&event); err != nil {
		return nil, err
	}
	w := httptest.NewRecorder()
	switch {
	case !r.fails(event.Data):
		r.mu.Lock()
		defer r.mu.Unlock()
		r.arrived = append(r.arrived, event.Data)
	case r.failure.status == hangs:
		<-req.Context().Done()
		return nil, req.Context().Err()
	case r.failure.status == closes:
		return nil, io.EOF
	default:
		w.Header().Set("Retry-After", r.failure.retryAfter)
		w.WriteHeader(r.failure.status)
		fmt.Fprintf(w, "cannot take %q with the key %x", event.Data, req.Header.Get("X-Key"))
	}
	return w.Result(), nil
}

func (r *receiver) got() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.arrived)
}

func forEachFailure(t *testing.T, test func(*testing.T, failure)) {
	for _, f := range []failure{
		{400, ""}, {403, ""}, {404, ""}, {409, ""}, {413, ""}, {413, "2"}, {422, ""}, {500, ""}, {502, ""}, {hangs, ""}, {closes, ""},
	} {
		t.Run(fmt.Sprint(f), func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, f) }) })
	}
}

func TestOthersGetPastAMessageThatKeepsFailing(t *testing.T) {
	forEachFailure(t, func(t *testing.T, f failure) {
		mended := time.Now().Add(10 * time.Minute)
		r := &receiver{failure: f, fails: func(text string) bool { return text == "private" && time.Now().Before(mended) }}
		q, log := sinktest.Queue(t, newSink[string](t, &http.Client{Transport: r}), flush.QueueOptions{})
		sinktest.Send(t, q, "private")
		sinktest.Send(t, q, sinktest.Numbered(299)...)
		if f.status == hangs {
			time.Sleep(30 * time.Second)
		}
		time.Sleep(12 * time.Second)
		expect.Equal(t, "arrivals", len(r.got()), 299)

		time.Sleep(20 * time.Minute)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 300, Delivered: 300})
		if said := log.String(); strings.Contains(said, "private") || strings.Contains(said, fmt.Sprintf("%x", "SECRET")) {
			t.Errorf("the receiver's words are in the log:\n%s", said)
		}
	})
}

func TestALoneMessageOutlastsAnyFailure(t *testing.T) {
	forEachFailure(t, func(t *testing.T, f failure) {
		mended := time.Now().Add(15 * time.Second)
		r := &receiver{failure: f, fails: func(string) bool { return time.Now().Before(mended) }}
		q, _ := sinktest.Queue(t, newSink[string](t, &http.Client{Transport: r}), flush.QueueOptions{})
		sinktest.Send(t, q, "text")
		sinktest.Drain(t, q)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 1, Delivered: 1})
	})
}

func TestAMessageThatFailsDuringAStopIsParked(t *testing.T) {
	forEachFailure(t, func(t *testing.T, f failure) {
		r := &receiver{failure: f, fails: func(text string) bool { return text == "first" }}
		q, _ := sinktest.Queue(t, newSink[string](t, &http.Client{Transport: r}), flush.QueueOptions{Store: expect.Must(dirstore.New(t.TempDir()))})
		sinktest.Send(t, q, "first", "second")
		ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
		defer cancel()
		expect.NoError(t, q.OnShutdown(ctx))
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 2, Delivered: 1, Parked: 1})
	})
}
