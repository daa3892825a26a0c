package kubeevents_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"pgregory.net/rapid"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/kubeevents"
	"github.com/lastcall-k8s/lastcall/internal/testutil/eventapi"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

// These tests concern time, which a real API server cannot fake.

// requests is an API server that takes 50 ms to accept anything.
type requests struct {
	mu               sync.Mutex
	creates, patches int
	lastPatch        string
}

func (s *requests) config() *rest.Config {
	return answering(func(w http.ResponseWriter, r *http.Request) {
		defer eventapi.WriteStatus(w, http.StatusOK)
		body, _ := io.ReadAll(r.Body)
		time.Sleep(50 * time.Millisecond)
		s.mu.Lock()
		defer s.mu.Unlock()
		if r.Method == http.MethodPost {
			s.creates++
		} else {
			s.patches, s.lastPatch = s.patches+1, string(body)
		}
	})
}

func answering(handler http.HandlerFunc) *rest.Config {
	return &rest.Config{Host: "http://api.invalid", QPS: 5, Burst: 10, Transport: sinktest.Client(handler).Transport}
}

func TestAHotLoopIsFolded(t *testing.T) {
	for _, opts := range []flush.QueueOptions{{Capacity: 5}, {Capacity: 5, MaxBytes: 1 << 20}, {Capacity: 5, Workers: 3}} {
		synctest.Test(t, func(t *testing.T) {
			var api requests
			r, _ := newRecorder(t, api.config(), opts)
			web := pod("shop", "web")
			for i := range 2000 {
				web.ResourceVersion = fmt.Sprint(i)
				warn(r, web, "note")
				time.Sleep(5 * time.Millisecond)
			}
			start := time.Now()
			if err := r.OnShutdown(t.Context()); err != nil || time.Since(start) > 100*time.Millisecond {
				t.Errorf("got %v after %v", err, time.Since(start))
			}
			if api.creates != 1 || api.patches != 2 || !strings.Contains(api.lastPatch, `"count":2000,`) || r.Stats().Refused > 0 {
				t.Errorf("%+v: %d creates and %d patches in 10 s, the last %s; %+v", opts, api.creates, api.patches, api.lastPatch, r.Stats())
			}
		})
	}
}

func TestAHotLoopBuildsNoBacklogInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var api requests
		cfg, failures := failing(api.config(), false)
		r, _ := newRecorder(t, cfg, flush.QueueOptions{})
		loop := func(d time.Duration) {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
				warn(r, pod("shop", "hot"), "note")
			}
		}
		failures.Store(1 << 30)
		loop(5 * time.Minute)
		if stats := r.Stats(); stats.Pending > 2 {
			t.Errorf("one series has become %+v", stats)
		}
		failures.Store(0)
		loop(time.Minute)
		warn(r, pod("shop", "web"), "news")
		loop(1200 * time.Millisecond)
		api.mu.Lock()
		creates := api.creates
		api.mu.Unlock()
		if creates != 2 {
			t.Errorf("a new Event still waits behind the series: %+v", r.Stats())
		}
		drain(t, r)
	})
}

func TestOnlyIdenticalRecentEventsAreFolded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var api requests
		r, _ := newRecorder(t, api.config(), flush.QueueOptions{})
		web := pod("shop", "web")
		warn(r, web, "note")
		warn(r, web, "other")
		warn(r, pod("shop", "other"), "note")
		r.Eventf(web, web, corev1.EventTypeWarning, "Killed", "Stop", "note")
		r.Eventf(web, nil, corev1.EventTypeNormal, "Killed", "Stop", "note")
		r.Eventf(web, nil, corev1.EventTypeWarning, "Other", "Stop", "note")
		r.Eventf(web, nil, corev1.EventTypeWarning, "Killed", "Other", "note")
		r.AnnotatedEventf(web, nil, map[string]string{"a": "b"}, corev1.EventTypeWarning, "Killed", "Stop", "note")
		time.Sleep(7 * time.Minute)
		warn(r, web, "note")
		drain(t, r)
		if api.creates != 9 || api.patches != 0 {
			t.Errorf("got %d creates and %d patches", api.creates, api.patches)
		}
	})
}

func TestAThousandEventsFitTheCeilingBesideHotLoops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var api requests
		r, _ := newRecorder(t, api.config(), flush.QueueOptions{})
		hot := func() {
			for i := range 50 {
				warn(r, pod("shop", "hot"), fmt.Sprint(i))
			}
		}
		for range 3 {
			drain(t, r)
			hot()
		}
		start := time.Now()
		for i := range 1000 {
			warn(r, pod("shop", "web"), fmt.Sprint(i))
		}
		drain(t, r)
		if took := time.Since(start); api.creates != 1050 || took > 5*time.Second {
			t.Errorf("%d creates took %v", api.creates, took)
		}
	})
}

func TestAnswersAreClassified(t *testing.T) {
	for _, c := range []struct {
		status             int
		retryAfter         string
		minCalls, maxCalls int32 // in 10 s
		pending            int64
		logged             bool
	}{
		{422, "", 1, 1, 0, true},
		{401, "", 1, 10, 1, true},
		{404, "", 1, 10, 1, true},
		{307, "", 1, 10, 1, true},
		{429, "4", 3, 3, 1, false},
		{503, "", 4, 20, 1, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			var calls atomic.Int32
			r, log := newRecorder(t, answering(func(w http.ResponseWriter, _ *http.Request) {
				calls.Add(1)
				w.Header().Set("Location", "/elsewhere")
				w.Header().Set("Retry-After", c.retryAfter)
				if c.retryAfter != "" {
					w.WriteHeader(c.status) // A Status would have the wait in its details too.
					return
				}
				eventapi.WriteStatus(w, c.status)
			}), flush.QueueOptions{})
			warn(r, pod("shop", "web"), "note")
			time.Sleep(10 * time.Second)
			if n := calls.Load(); n < c.minCalls || n > c.maxCalls || r.Stats().Pending != c.pending || (len(log.Errors()) > 0) != c.logged {
				t.Errorf("%d: %d calls, %+v\n%s", c.status, n, r.Stats(), log)
			}
		})
	}
}

func TestRepeatsAreWrittenAsRarelyAsByClientGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var api eventapi.Server
		r, _ := newRecorder(t, api.Config(), flush.QueueOptions{})
		for range 12 {
			for i := range 1000 {
				warn(r, pod("shop", fmt.Sprint("web-", i)), "note")
			}
			time.Sleep(5 * time.Second)
		}
		expect.Equal(t, "requests for the Events and their first repeats", api.Requests(), 2000)
		expect.NoError(t, r.OnShutdown(t.Context()))
		expect.Equal(t, "requests with the final counts", api.Requests(), 3000)
		api.WantTotals(t, 1000, 12_000)
	})
}

func TestACountIsWrittenWhileTheRepeatsLastAndWhenTheyEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var api eventapi.Server
		r, _ := newRecorder(t, api.Config(), flush.QueueOptions{})
		time.Sleep(time.Second) // so that no repeat comes at the very moment of a check
		for range 40 {
			warn(r, pod("shop", "web"), "note")
			time.Sleep(time.Minute)
		}
		api.WantTotals(t, 1, 36)
		time.Sleep(12 * time.Minute)
		api.WantTotals(t, 1, 40)
		expect.Equal(t, "requests", api.Requests(), 4)
	})
}

func TestNoCountIsLostWhenThereAreTooManySeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var api eventapi.Server
		r, _ := newRecorder(t, api.Config(), flush.QueueOptions{Capacity: 50_000})
		for i := range 1500 {
			warn(r, pod("shop", "repeating"), fmt.Sprint(i%500))
		}
		for i := range 10_000 { // About 25 of the repeating series must make room.
			warn(r, pod("shop", "web"), fmt.Sprint(i))
		}
		expect.NoError(t, r.OnShutdown(t.Context()))
		api.WantTotals(t, 10_500, 11_500)
	})
}

// An Event that is saved stays in the queue, so saving must leave it as it is.
func TestSavingAnEventCostsNoExtraWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := eventapi.Server{Latency: 3 * time.Second}
		store := expect.Must(dirstore.New(t.TempDir()))
		r, _ := newRecorder(t, api.Config(), flush.QueueOptions{Store: store, SyncAfter: time.Second, MaxBytes: 1 << 20})
		for range 100 {
			warn(r, pod("shop", "web"), "note")
			time.Sleep(time.Second)
		}
		expect.NoError(t, r.OnShutdown(t.Context()))
		expect.Equal(t, "stats", r.Stats(), flush.Stats{Accepted: 3, Delivered: 3})
		api.WantTotals(t, 1, 100)
	})
}

func TestCountsNeverFallWithManyWorkers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		steps := rapid.SliceOfN(rapid.IntRange(0, 5), 1, 60).Draw(t, "steps")
		workers, failEvery := rapid.IntRange(1, 4).Draw(t, "workers"), rapid.Int32Range(2, 9).Draw(t, "failEvery")
		rapid.SyncTest(t, func(t *rapid.T) {
			var calls atomic.Int32
			api := eventapi.Server{Latency: 30 * time.Millisecond, Refuse: func(string) int {
				if calls.Add(1)%(3*failEvery) == 0 {
					return http.StatusServiceUnavailable
				}
				return 0
			}}
			r := expect.Must(kubeevents.NewRecorder(api.Config(), scheme.Scheme, controller, flush.QueueOptions{Workers: workers, Logger: new(logtest.Log).Logger()}))
			over, cancel := context.WithCancel(context.Background())
			cancel()
			recorded := 0
			for _, step := range steps {
				switch step {
				case 0:
					time.Sleep(20 * time.Millisecond)
				case 1:
					_ = r.Flush(over) // It sends the counts, and does not wait.
				default:
					warn(r, pod("shop", "web"), fmt.Sprint(step%2))
					recorded++
				}
			}
			err := r.OnShutdown(context.Background())
			if _, counted := api.Totals(); err != nil || counted != recorded {
				t.Errorf("counted %d of %d: %v", counted, recorded, err)
			}
		})
	})
}

func TestAnUnclearAnswerRejectsNothing(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusForbidden, http.StatusInternalServerError} {
		for toAll, want := range map[bool]flush.Stats{
			false: {Accepted: 101, Delivered: 100, Pending: 1},
			true:  {Accepted: 101, Pending: 101},
		} {
			synctest.Test(t, func(t *testing.T) {
				mended := time.Now().Add(2 * time.Minute)
				api := eventapi.Server{Refuse: func(namespace string) int {
					if (toAll || namespace == "broken") && time.Now().Before(mended) {
						return status
					}
					return 0
				}}
				r, _ := newRecorder(t, api.Config(), flush.QueueOptions{})
				warn(r, pod("broken", "web"), "note")
				for i := range 100 {
					warn(r, pod("shop", "web"), fmt.Sprint(i))
				}
				time.Sleep(10 * time.Second)
				expect.Equal(t, fmt.Sprintf("stats with %d to all: %t", status, toAll), r.Stats(), want)
				time.Sleep(10 * time.Minute)
				api.WantTotals(t, 101, 101)
			})
		}
	}
}

func TestOnlyTheAPIServerIsBelieved(t *testing.T) {
	for name, answer := range sinktest.ProxyAnswers("SECRET") {
		synctest.Test(t, func(t *testing.T) {
			r, log := newRecorder(t, answering(func(w http.ResponseWriter, r *http.Request) {
				if !strings.HasSuffix(r.URL.Path, "/events") {
					t.Errorf("%s: got a request for %s", name, r.URL)
				}
				answer(w, r)
			}), flush.QueueOptions{})
			warn(r, pod("shop", "web"), "note")
			time.Sleep(2 * time.Minute)
			if r.Stats() != (flush.Stats{Accepted: 1, Pending: 1}) || len(log.Errors()) == 0 || strings.Contains(log.String(), "SECRET") {
				t.Errorf("%s: got %+v\n%s", name, r.Stats(), log)
			}
		})
	}
}

func TestTheAPIServersWordsAreNotQuoted(t *testing.T) {
	for _, c := range []struct {
		status        int
		message, want string
		rejected      int64
	}{
		{400, `admission webhook "policy" denied the request: SECRET`, "an admission webhook has denied it", 1},
		{403, `events "SECRET" is forbidden: exceeded quota: events`, "exceeded quota", 0},
		{409, `Operation cannot be fulfilled on resourcequotas "SECRET"`, "409 Conflict", 0},
		{422, `Event is invalid: note: Invalid value: "SECRET"`, "422 Unprocessable Entity", 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			r, log := newRecorder(t, answering(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(c.status)
				fmt.Fprintf(w, `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"message":%q}`, c.status, c.message)
			}), flush.QueueOptions{})
			warn(r, pod("shop", "web"), "SECRET")
			time.Sleep(2 * time.Minute)
			expect.Equal(t, c.want, r.Stats(), flush.Stats{Accepted: 1, Rejected: c.rejected, Pending: 1 - c.rejected})
			if len(log.Errors(c.want)) == 0 || strings.Contains(log.String(), "SECRET") {
				t.Errorf("want %q, got\n%s", c.want, log)
			}
		})
	}
}
