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

// shutDown runs a whole shutdown with one hook, and returns how long it took.
func shutDown(t *testing.T, r *kubeevents.Recorder, hook func()) (time.Duration, error) {
	start := time.Now()
	err := flush.NewRunnable("state", flush.ShutdownFunc(func(ctx context.Context) error {
		err := r.OnShutdown(ctx)
		hook()
		return err
	})).Start(expired(t))
	return time.Since(start), err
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
			_, err := shutDown(t, r, func() {})
			return err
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
		_, err := shutDown(t, r, func() {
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
				_, err := shutDown(t, r, func() {
					for i := range c.forbidden {
						warn(r, pod(fmt.Sprint("other-", i%c.namespaces), "web"), fmt.Sprint(i))
					}
					time.Sleep(c.pause)
					for i := range 100 {
						warn(r, pod("shop", "web"), fmt.Sprint(i))
					}
				})
				expect.NoError(t, err)
				api.WantTotals(t, 100, 100)
				if r.Stats().Rejected != int64(c.forbidden) || api.Requests() >= 3*c.forbidden {
					t.Errorf("%+v after %d requests\n%s", r.Stats(), api.Requests(), log)
				}
			})
		})
	}
}

func TestAnAllowedEventJustBehindAForbiddenOneIsNotKeptWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := eventapi.Server{Refuse: onlyShop}
		r, _ := newRecorder(t, api.Config(), flush.QueueOptions{})
		warn(r, pod("other", "web"), "note")
		time.Sleep(100 * time.Millisecond)
		warn(r, pod("shop", "web"), "note")
		time.Sleep(time.Second)
		expect.Equal(t, "stats", r.Stats(), flush.Stats{Accepted: 2, Delivered: 1, Rejected: 1})
	})
}

func TestDeletedPermissionsFailTheShutdownAtOnce(t *testing.T) {
	t.Setenv("LASTCALL_GRACE_PERIOD", "45")
	for _, beforeSignal := range []time.Duration{0, 5 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			var status atomic.Int32
			api := eventapi.Server{Latency: 10 * time.Millisecond, Refuse: func(string) int { return int(status.Load()) }}
			r, _ := newRecorder(t, api.Config(), flush.QueueOptions{})
			warn(r, pod("shop", "web"), "allowed")
			drain(t, r)
			status.Store(http.StatusForbidden)
			warn(r, pod("shop", "web"), "forbidden")
			time.Sleep(beforeSignal)

			took, err := shutDown(t, r, func() {})
			abandoned, ok := errors.AsType[*flush.AbandonedError](err)
			if !ok || abandoned.Count != 1 || !strings.Contains(err.Error(), `Event "Killed"`) || took > 200*time.Millisecond {
				t.Errorf("after %s: %v", took, err)
			}
		})
	}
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
