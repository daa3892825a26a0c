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

// apiServer answers every request to create an Event with one status, and others with success.
type apiServer struct {
	code                           int
	reason                         string
	writes, undelivered, confirmed atomic.Int32
}

// fromProxy is a reason that stands for a web page in place of a Status.
const fromProxy = "a proxy"

func (s *apiServer) RoundTrip(req *http.Request) (*http.Response, error) {
	code := s.code
	switch {
	case req.Method == http.MethodPatch:
		s.confirmed.Add(1)
		code = http.StatusOK
	case req.Method == http.MethodGet:
		code = http.StatusOK
	case !req.URL.Query().Has("dryRun"):
		s.writes.Add(1)
		if strings.Contains(string(expect.Must(io.ReadAll(req.Body))), undelivered) {
			s.undelivered.Add(1)
		}
	}
	body := `{"kind":"Event","apiVersion":"events.k8s.io/v1"}`
	if code > http.StatusCreated {
		body = fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"reason":%q}`, code, s.reason)
	}
	if s.reason == fromProxy {
		body = "<html>Sign in</html>"
	}
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
}

// events returns a writer whose other destinations have their messages after othersTake.
func (s *apiServer) events(t *testing.T, othersTake time.Duration) *events {
	safeAt := time.Now().Add(othersTake)
	e, err := newEvents(&rest.Config{Host: "http://127.0.0.1:1", Transport: s}, "ops", flush.QueueOptions{},
		func(ctx context.Context) error { return sleep.For(ctx, time.Until(safeAt)) })
	expect.NoError(t, err)
	t.Cleanup(func() {
		_ = e.queue.OnShutdown(t.Context())
		_ = e.confirmations.OnShutdown(t.Context())
	})
	return e
}

func TestAnEventIsAReceiptOnlyOnceTheOtherDestinationsAreSafe(t *testing.T) {
	for othersTake, late := range map[time.Duration]int32{time.Second: 0, time.Hour: 100} {
		synctest.Test(t, func(t *testing.T) {
			api := &apiServer{code: http.StatusCreated}
			e, start := api.events(t, othersTake), time.Now()
			at := func(d time.Duration, writes, undelivered, confirmed int32) {
				t.Helper()
				time.Sleep(d - time.Since(start))
				synctest.Wait()
				expect.Equal(t, fmt.Sprint("Events, undelivered ones and confirmations at ", d),
					[3]int32{api.writes.Load(), api.undelivered.Load(), api.confirmed.Load()}, [3]int32{writes, undelivered, confirmed})
			}
			for n := range 100 {
				e.record(killIn(fmt.Sprint(n)), true)
			}
			at(min(othersTake, maxEventDelay)-1, 0, 0, 0)
			at(maxEventDelay, 100, late, 0)
			at(time.Hour-1, 100, late, 0)
			at(time.Hour+time.Minute, 100, late, late)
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
		{http.StatusForbidden, fromProxy, relay.Unknown, flush.Stats{Accepted: 1, Pending: 1}},
		{http.StatusConflict, fromProxy, relay.Unknown, flush.Stats{Accepted: 1, Pending: 1}},
		{http.StatusUnauthorized, "Unauthorized", relay.Unknown, flush.Stats{Accepted: 1, Pending: 1}},
		{http.StatusInternalServerError, "InternalError", relay.Unknown, flush.Stats{Accepted: 1, Pending: 1}},
	} {
		synctest.Test(t, func(t *testing.T) {
			api := &apiServer{code: tc.code, reason: tc.reason}
			e := api.events(t, 0)
			expect.Equal(t, tc.reason+": the receipt", e.find(t.Context(), killIn("web")), tc.receipt)
			expect.Equal(t, "writes by a lookup", api.writes.Load(), 0)
			e.record(killIn("web"), true)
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

func TestAnEventPointsAtItsContainer(t *testing.T) {
	kill := killIn("web")
	kill.Container = "proxy"
	expect.Equal(t, "a main container", new(events).eventOf(kill).Related.FieldPath, "spec.containers{proxy}")
	kill.InitContainer = true
	expect.Equal(t, "a sidecar", new(events).eventOf(kill).Related.FieldPath, "spec.initContainers{proxy}")
}

func TestALeaderThatStepsDownLeavesItsEventsUndelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &apiServer{code: http.StatusCreated}
		e := api.events(t, time.Hour)
		e.record(killIn("web"), true)
		stepDown, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		e.flush(stepDown)
		time.Sleep(time.Second)
		expect.Equal(t, "undelivered Events", api.undelivered.Load(), 1)
		expect.Equal(t, "confirmed Events", api.confirmed.Load(), 0)
		expect.Equal(t, "confirmations that could be abandoned", e.confirmations.Stats().Pending, 0)
	})
}
