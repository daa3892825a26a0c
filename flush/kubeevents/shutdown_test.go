package kubeevents_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/kubeevents"
	"github.com/lastcall-k8s/lastcall/internal/testutil/eventapi"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/serve"
)

// shutDown runs a whole shutdown with one hook.
func shutDown(t *testing.T, r *kubeevents.Recorder, hook func()) error {
	return flush.NewRunnable("state", flush.ShutdownFunc(func(ctx context.Context) error {
		err := r.OnShutdown(ctx)
		hook()
		return err
	})).Start(expired(t))
}

func onlyShop(namespace string) int {
	if namespace == "shop" {
		return 0
	}
	return http.StatusForbidden
}

func TestFinalCountsAreWrittenHoweverTheRecorderStops(t *testing.T) {
	for name, stop := range map[string]func(*testing.T, *kubeevents.Recorder) error{
		"Flush":      func(t *testing.T, r *kubeevents.Recorder) error { return r.Flush(t.Context()) },
		"OnShutdown": func(t *testing.T, r *kubeevents.Recorder) error { return r.OnShutdown(t.Context()) },
		"Start":      func(t *testing.T, r *kubeevents.Recorder) error { return r.Start(expired(t)) },
		"in a hook": func(t *testing.T, r *kubeevents.Recorder) error {
			return shutDown(t, r, func() {})
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := eventapi.Server{Latency: time.Second}
				r, _ := newRecorder(t, api.Config(), flush.QueueOptions{})
				for range 10 {
					warn(r, pod("shop", "web"), "note")
				}
				expect.NoError(t, stop(t, r))
				api.WantTotals(t, 1, 10)
			})
		})
	}
}

func TestWithAStoreCountsAreSentAtTheSignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var api eventapi.Server
		r, _ := newRecorder(t, api.Config(), flush.QueueOptions{Store: expect.Must(dirstore.New(t.TempDir()))})
		for range 10 {
			warn(r, pod("shop", "web"), "note")
		}
		err := shutDown(t, r, func() {
			time.Sleep(time.Millisecond)
			api.WantTotals(t, 1, 10)
		})
		expect.NoError(t, err)
	})
}

func TestForbiddenNamespacesDoNotHoldUpAnAllowedOne(t *testing.T) {
	for _, c := range []struct {
		forbidden, namespaces int
		pause                 time.Duration // between the forbidden Events and the allowed ones
	}{{500, 1, 0}, {500, 500, 0}, {500, 1, 2 * time.Second}, {1500, 1, 0}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := eventapi.Server{Latency: 20 * time.Millisecond, Refuse: onlyShop}
				r, log := newRecorder(t, api.Config(), flush.QueueOptions{})
				err := shutDown(t, r, func() {
					for i := range c.forbidden {
						warn(r, pod(fmt.Sprint("other-", i%c.namespaces), "web"), fmt.Sprint(i))
					}
					time.Sleep(c.pause)
					for i := range 100 {
						warn(r, pod("shop", "web"), fmt.Sprint(i))
					}
				})
				api.WantTotals(t, 100, 100)
				// Those that the queue has had no time to come to are abandoned.
				stats := r.Stats()
				expect.Equal(t, "an error", err != nil, stats.Abandoned > 0)
				if stats.Delivered != 100 || stats.Rejected+stats.Abandoned != int64(c.forbidden) || api.Requests() >= 3*c.forbidden {
					t.Errorf("%+v after %d requests\n%s", r.Stats(), api.Requests(), log)
				}
			})
		})
	}
}

func TestAllowedEventsArrivePromptlyBehindForbiddenOnes(t *testing.T) {
	for _, forbidden := range []int{1, 20, 500} {
		for _, pause := range []time.Duration{0, 100 * time.Millisecond, 10 * time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				api := eventapi.Server{Latency: 20 * time.Millisecond, Refuse: onlyShop}
				r, _ := newRecorder(t, api.Config(), flush.QueueOptions{})
				for i := range forbidden {
					warn(r, pod(fmt.Sprint("other-", i), "web"), "note")
				}
				time.Sleep(pause)
				for round := 1; round <= 3; round++ {
					for i := range 50 {
						warn(r, pod("shop", "web"), fmt.Sprint(round, i))
						warn(r, pod("other", "web"), fmt.Sprint(round, i))
					}
					time.Sleep(10 * time.Second)
					if written, _ := api.Totals(); written != 50*round {
						t.Errorf("%d forbidden, then a pause of %s: %d Events in round %d", forbidden, pause, written, round)
					}
				}
			})
		}
	}
}

func TestAnAllowedEventIsFoundInAStreamOfForbiddenOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := eventapi.Server{Latency: 20 * time.Millisecond, Refuse: onlyShop}
		r, _ := newRecorder(t, api.Config(), flush.QueueOptions{})
		for second := range 610 {
			if second == 600 {
				warn(r, pod("shop", "web"), "note")
			}
			warn(r, pod("other", "web"), fmt.Sprint(second))
			time.Sleep(time.Second)
		}
		api.WantTotals(t, 1, 1)
		if api.Requests() > 3*610 {
			t.Errorf("%d requests", api.Requests())
		}
	})
}

func TestRepeatedEventsWaitForPermissionWithTheirCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		allowed := time.Now().Add(time.Minute)
		api := eventapi.Server{Latency: 20 * time.Millisecond, Refuse: func(string) int {
			if time.Now().Before(allowed) {
				return http.StatusForbidden
			}
			return 0
		}}
		r, _ := newRecorder(t, api.Config(), flush.QueueOptions{})
		for i := range 600 {
			warn(r, pod("shop", "web"), fmt.Sprint(i%300))
			time.Sleep(50 * time.Millisecond)
		}
		time.Sleep(2 * time.Minute)
		expect.Equal(t, "stats", r.Stats(), flush.Stats{Accepted: 600, Delivered: 600})
		api.WantTotals(t, 300, 600)
	})
}

func TestDeletedPermissionsFailTheShutdown(t *testing.T) {
	t.Setenv("LASTCALL_GRACE_PERIOD", "45")
	synctest.Test(t, func(t *testing.T) {
		var status atomic.Int32
		api := eventapi.Server{Latency: 10 * time.Millisecond, Refuse: func(string) int { return int(status.Load()) }}
		r, _ := newRecorder(t, api.Config(), flush.QueueOptions{})
		warn(r, pod("shop", "web"), "allowed")
		drain(t, r)
		status.Store(http.StatusForbidden)
		warn(r, pod("shop", "web"), "forbidden")

		err := shutDown(t, r, func() {})
		if abandoned, ok := errors.AsType[*flush.AbandonedError](err); !ok || abandoned.Count != 1 || !strings.Contains(err.Error(), `Event "Killed"`) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAClosedRecorderLeavesItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := newRecorder(t, new(eventapi.Server).Config(), flush.QueueOptions{})
		mgr := expect.Must(manager.New(new(eventapi.Server).Config(), ctrl.Options{
			Logger: new(logtest.Log).Logger(), Metrics: metricsserver.Options{BindAddress: "0"},
		}, manager.Options{}))
		expect.NoError(t, mgr.Add(r))
		ctx, signal := context.WithCancel(t.Context())
		go func() {
			defer signal()
			<-mgr.Elected()
			warn(r, pod("shop", "web"), "note")
			expect.Equal(t, "OnShutdown", r.OnShutdown(ctx), nil)
		}()
		expect.NoError(t, mgr.Start(ctx))
		expect.Equal(t, "queues in the report", len(mgr.Report().Queues), 0)
	})
}

func TestAForgottenRecordersCountsAreWrittenOrReported(t *testing.T) {
	for want, status := range map[string]int32{`"outcome":"finished"`: 0, `"outcome":"abandoned"`: http.StatusServiceUnavailable} {
		synctest.Test(t, func(t *testing.T) {
			report := filepath.Join(t.TempDir(), "report")
			t.Setenv("LASTCALL_TERMINATION_LOG", report)
			var refusal atomic.Int32
			api := eventapi.Server{Latency: 50 * time.Millisecond, Refuse: func(string) int { return int(refusal.Load()) }}
			r, log := newRecorder(t, api.Config(), flush.QueueOptions{})
			for range 10 {
				warn(r, pod("shop", "web"), "note")
			}
			time.Sleep(time.Minute)
			refusal.Store(status)
			expect.NoError(t, serve.Run(expired(t), serve.Options{Logger: log.Logger()}))
			expect.Error(t, errors.New(string(expect.Must(os.ReadFile(report)))), want)
			if status == 0 {
				api.WantTotals(t, 1, 10)
			}
		})
	}
}
