package destination

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/relay"
	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// apiServer answers every request with one status.
type apiServer struct {
	code   int
	reason string
	writes atomic.Int32
}

func (s *apiServer) RoundTrip(req *http.Request) (*http.Response, error) {
	if !req.URL.Query().Has("dryRun") {
		s.writes.Add(1)
	}
	body := `{"kind":"Event","apiVersion":"events.k8s.io/v1"}`
	if s.code != http.StatusCreated {
		body = fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"reason":%q}`, s.code, s.reason)
	}
	return &http.Response{StatusCode: s.code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

// events returns a writer whose other destinations need othersTake to sync.
func (s *apiServer) events(t *testing.T, othersTake time.Duration) *events {
	e, err := newEvents(&rest.Config{Host: "http://127.0.0.1:1", Transport: s}, "ops", flush.QueueOptions{},
		func(ctx context.Context) { _ = sleep.For(ctx, othersTake) })
	expect.NoError(t, err)
	t.Cleanup(func() { _ = e.queue.OnShutdown(t.Context()) })
	return e
}

func TestAnEventWaitsForTheOtherDestinations(t *testing.T) {
	for name, tc := range map[string]struct {
		othersTake, want time.Duration
		shutdown         bool
	}{
		"until they are safe":   {othersTake: time.Second, want: time.Second},
		"but not for long":      {othersTake: time.Hour, want: maxEventDelay},
		"and not at a shutdown": {othersTake: time.Hour, shutdown: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			api, start := &apiServer{code: http.StatusCreated}, time.Now()
			e := api.events(t, tc.othersTake)
			for n := range 100 {
				e.record(killIn(fmt.Sprint(n)))
			}
			time.Sleep(tc.want - 1)
			expect.Equal(t, name+": early writes", tc.want > 0 && api.writes.Load() > 0, false)
			if tc.shutdown {
				e.flush(t.Context())
			}
			expect.NoError(t, e.queue.Flush(t.Context()))
			expect.Equal(t, name+": writes", api.writes.Load(), 100)
			if took := time.Since(start); took > maxEventDelay || tc.shutdown && took > 0 {
				t.Errorf("%s: the last Event took %v", name, took)
			}
		})
	}
}

func TestWhatTheAPIServersAnswersMean(t *testing.T) {
	for _, tc := range []struct {
		code    int
		reason  string
		receipt relay.Receipt
		stats   flush.Stats
	}{
		{http.StatusCreated, "", relay.Absent, flush.Stats{Accepted: 1, Delivered: 1}},
		{http.StatusConflict, "AlreadyExists", relay.Present, flush.Stats{Accepted: 1, Delivered: 1}},
		{http.StatusForbidden, "Forbidden", relay.Impossible, flush.Stats{Accepted: 1, Rejected: 1}},
		{http.StatusNotFound, "NotFound", relay.Impossible, flush.Stats{Accepted: 1, Rejected: 1}},
		{http.StatusUnauthorized, "Unauthorized", relay.Unknown, flush.Stats{Accepted: 1, Pending: 1}},
		{http.StatusInternalServerError, "InternalError", relay.Unknown, flush.Stats{Accepted: 1, Pending: 1}},
	} {
		synctest.Test(t, func(t *testing.T) {
			api := &apiServer{code: tc.code, reason: tc.reason}
			e := api.events(t, 0)
			expect.Equal(t, tc.reason+": the receipt", e.find(t.Context(), killIn("web")), tc.receipt)
			expect.Equal(t, "writes by a lookup", api.writes.Load(), 0)
			e.record(killIn("web"))
			time.Sleep(time.Minute)
			expect.Equal(t, tc.reason+": the queue", e.queue.Stats(), tc.stats)
		})
	}
}

func TestAnEventsNameAndNote(t *testing.T) {
	kill := killIn("web")
	kill.Text = "x" + strings.Repeat("é", 1000)
	ours := (&events{installation: "ops", instance: "a"}).eventOf(kill)
	expect.Equal(t, "the note", ours.Note, "x"+strings.Repeat("é", 511))
	expect.Equal(t, "another replica's name", (&events{installation: "ops", instance: "b"}).eventOf(kill).Name, ours.Name)
	if (&events{installation: "team"}).eventOf(kill).Name == ours.Name {
		t.Error("another watchdog's Event would pass for our receipt")
	}
}
