package manager_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/testutil/eventapi"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/manager"
)

// recordFunc records a warning, through either API.
type recordFunc func(object runtime.Object, reason, text string)

// eventAPI is one of the manager's two recorders.
type eventAPI struct {
	queue, group string
	recorder     func(ctrl.Manager) recordFunc
}

var eventAPIs = []eventAPI{
	{"events.k8s.io", "events.k8s.io", func(mgr ctrl.Manager) recordFunc {
		r := mgr.GetEventRecorder("shop")
		return func(object runtime.Object, reason, text string) {
			r.Eventf(object, nil, corev1.EventTypeWarning, reason, "Stop", "%s", text)
		}
	}},
	{"events.core", "", func(mgr ctrl.Manager) recordFunc {
		r := mgr.GetEventRecorderFor("shop") //nolint:staticcheck // The old API is under test.
		return func(object runtime.Object, reason, text string) {
			r.Event(object, corev1.EventTypeWarning, reason, text)
		}
	}},
}

func onBothEventAPIs(t *testing.T, test func(*testing.T, eventAPI)) {
	for _, api := range eventAPIs {
		onFakeClock(t, api.queue, func(t *testing.T) { test(t, api) })
	}
}

func newEventRig(t *testing.T, server *eventapi.Server, shutdown manager.Options) *rig {
	return newRigWith(t, server.Config().Transport.RoundTrip, ctrl.Options{}, shutdown)
}

func numberedPod(namespace string, n int) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("web-", n)}}
}

func wantOnlyQueue(t *testing.T, report *manager.Report, want manager.QueueReport) {
	t.Helper()
	if len(report.Queues) != 1 || report.Queues[0] != want {
		t.Errorf("the report has the queues %+v, want %+v", report.Queues, want)
	}
}

func TestEventsFromEveryPartOfTheDrainArrive(t *testing.T) {
	for name, addRecording := range map[string]func(r *rig, recordLater func()){
		"hook": func(r *rig, recordLater func()) {
			r.add(hook("cleanup", func(context.Context) error {
				recordLater()
				return nil
			})).start()
		},
		"AfterFlush hook": func(r *rig, recordLater func()) {
			r.add(flush.NewRunnable("pool", flush.AfterFlush(flush.ShutdownFunc(func(context.Context) error {
				recordLater()
				return nil
			})))).start()
		},
		"runnable": func(r *rig, recordLater func()) {
			r.add(worker{name: "loop", run: func(ctx context.Context) error {
				<-ctx.Done()
				recordLater()
				return nil
			}}).start()
		},
		"request": func(r *rig, recordLater func()) {
			get := r.addServer(func(http.ResponseWriter, *http.Request) { recordLater() })
			r.start()
			go func() { _ = get() }()
			synctest.Wait()
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBothEventAPIs(t, func(t *testing.T, api eventAPI) {
				server := &eventapi.Server{Latency: time.Second}
				r := newEventRig(t, server, manager.Options{})
				addRecording(r, func() {
					time.Sleep(3 * time.Second)
					api.recorder(r)(numberedPod("shop", 1), "Late", "the first Event of all")
				})
				r.signal().exitsCleanlyAfter(4 * time.Second)
				server.WantTotals(t, 1, 1)
				wantOnlyQueue(t, r.Report(), manager.QueueReport{Name: api.queue, Accepted: 1, Delivered: 1})
			})
		})
	}
}

func TestAnUnusedRecorderCostsNothing(t *testing.T) {
	onBothEventAPIs(t, func(t *testing.T, api eventAPI) {
		server := &eventapi.Server{}
		r := newEventRig(t, server, manager.Options{})
		queues := len(process.Queues())
		api.recorder(r)
		if len(process.Queues()) > queues { // Metrics come from this list.
			t.Error("the recorder has made a queue")
		}
		r.start().signal().exitsCleanlyAfter(0)
		if len(r.Report().Queues) > 0 || server.Requests() > 0 {
			t.Errorf("%d requests, and the queues %+v", server.Requests(), r.Report().Queues)
		}
	})
}

func TestARefusedEventNeitherFailsNorDelaysTheExit(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound} {
		onBothEventAPIs(t, func(t *testing.T, api eventAPI) {
			server := &eventapi.Server{Latency: time.Millisecond, Refuse: func(string) int { return status }}
			r := newEventRig(t, server, manager.Options{GracePeriod: 45 * time.Second}).start()
			for n := range 500 {
				api.recorder(r)(numberedPod("shop", n), "Killed", "text")
			}
			expect.NoError(t, r.signal().exitsAfter(0))
			wantOnlyQueue(t, r.Report(), manager.QueueReport{Name: api.queue, Accepted: 500, Rejected: 500})
			expect.Equal(t, "requests", server.Requests(), 500)
			if len(r.log.Errors(api.queue, "Killed")) == 0 {
				t.Errorf("%d is not logged:\n%s", status, r.log)
			}
		})
	}
}

func TestAnOutageLosesEventsButDoesNotFailStart(t *testing.T) {
	for grace, exit := range map[time.Duration]time.Duration{5 * time.Second: 4 * time.Second, 10 * time.Minute: 10 * time.Second} {
		onBothEventAPIs(t, func(t *testing.T, api eventAPI) {
			r := newEventRig(t, &eventapi.Server{Latency: time.Hour}, manager.Options{GracePeriod: grace}).start()
			api.recorder(r)(numberedPod("shop", 1), "Killed", "text")
			expect.NoError(t, r.signal().exitsAfter(exit))
			wantOnlyQueue(t, r.Report(), manager.QueueReport{Name: api.queue, Accepted: 1, Abandoned: 1})
			expect.Equal(t, "outcome", r.Report().Outcome, manager.OutcomeAbandoned)
			r.logsOnce(api.queue, "1 message(s) abandoned")
		})
	}
}

func TestEventsOutlastAShortOutageAndASlowServer(t *testing.T) {
	onBothEventAPIs(t, func(t *testing.T, api eventAPI) {
		var status atomic.Int32
		status.Store(http.StatusServiceUnavailable)
		server := &eventapi.Server{Latency: time.Second, Refuse: func(string) int { return int(status.Load()) }}
		r := newEventRig(t, server, manager.Options{GracePeriod: time.Minute}).start()
		for n := range 400 { // They take 25 s.
			api.recorder(r)(numberedPod("shop", n), "Killed", "text")
		}
		r.signal()
		time.Sleep(5 * time.Second)
		status.Store(0)
		<-r.done
		expect.NoError(t, r.err)
		server.WantTotals(t, 400, 400)
	})
}

func TestFinalCountsDoNotWaitForAHookThatOverruns(t *testing.T) {
	onBothEventAPIs(t, func(t *testing.T, api eventAPI) {
		server := &eventapi.Server{Latency: 50 * time.Millisecond}
		r := newEventRig(t, server, manager.Options{}).add(hook("stuck", hangs(t))).start()
		for range 100 {
			api.recorder(r)(numberedPod("shop", 1), "Killed", "text")
		}
		expect.Error(t, r.signal().exitsAfter(ceiling), "stuck")
		server.WantTotals(t, 1, 100)
	})
}

func TestAnEventAfterTheQueuesHaveClosedIsLogged(t *testing.T) {
	for _, earlier := range []int{0, 100} {
		onBothEventAPIs(t, func(t *testing.T, api eventAPI) {
			server := &eventapi.Server{}
			r := newEventRig(t, server, manager.Options{}).start()
			for range earlier {
				api.recorder(r)(numberedPod("shop", 1), "Killed", "text")
			}
			r.signal().exitsCleanlyAfter(0)
			api.recorder(r)(numberedPod("shop", 1), "Killed", "text")
			synctest.Wait()
			r.logsOnce(api.queue, "Message refused")
			server.WantTotals(t, min(earlier, 1), earlier)
		})
	}
}

func TestAnInvalidEventIsRejectedWithoutARequest(t *testing.T) {
	onBothEventAPIs(t, func(t *testing.T, api eventAPI) {
		server := &eventapi.Server{}
		r := newEventRig(t, server, manager.Options{}).start()
		for _, object := range []runtime.Object{(*corev1.Pod)(nil), numberedPod("a/b", 1), numberedPod("shop", 1)} {
			api.recorder(r)(object, "Killed", "100% text")
		}
		expect.NoError(t, r.signal().exitsAfter(0))
		wantOnlyQueue(t, r.Report(), manager.QueueReport{Name: api.queue, Accepted: 3, Delivered: 1, Rejected: 2})
		expect.Equal(t, "requests", server.Requests(), 1)
	})
}

// eventLoad is a pattern of Events: the given number, evenly spaced.
type eventLoad struct {
	name        string
	occurrences int
	gap         time.Duration
	event       func(n int) (object *corev1.Pod, reason, text string)
}

var eventLoads = []eventLoad{
	{"1,000 objects repeat every 5 s", 5000, 5 * time.Millisecond, func(n int) (*corev1.Pod, string, string) {
		return numberedPod("shop", n%1000), "Failed", "text"
	}},
	{"3 objects repeat for over an hour", 1500, 3 * time.Second, func(n int) (*corev1.Pod, string, string) {
		return numberedPod("shop", n%3), "Failed", "text"
	}},
	// The extra second keeps an Event from coming at the same instant as the check for
	// ended series, every 6 minutes. Chance would decide their order, in both recorders.
	{"one object repeats every 7 minutes", 30, 7*time.Minute + time.Second, func(int) (*corev1.Pod, string, string) {
		return numberedPod("shop", 1), "Failed", "text"
	}},
	{"the text changes", 200, time.Second, func(n int) (*corev1.Pod, string, string) {
		return numberedPod("shop", 1), "Failed", fmt.Sprint("attempt ", n)
	}},
	{"the reason changes", 50, time.Second, func(n int) (*corev1.Pod, string, string) {
		return numberedPod("shop", 1), fmt.Sprint("Step", n), "text"
	}},
	{"the resource version changes", 100, time.Second, func(n int) (*corev1.Pod, string, string) {
		object := numberedPod("shop", 1)
		object.ResourceVersion = fmt.Sprint(n / 10)
		return object, "Failed", "text"
	}},
}

// writesOf runs a load, and returns the number of requests before the shutdown.
func writesOf(t *testing.T, mgr ctrl.Manager, server *eventapi.Server, api eventAPI, load eventLoad) int {
	ctx, signal := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- mgr.Start(ctx) }()
	recordEvent := api.recorder(mgr)
	for n := range load.occurrences {
		recordEvent(load.event(n))
		time.Sleep(load.gap)
	}
	synctest.Wait()
	requests := server.Requests()
	signal()
	expect.NoError(t, <-done)
	return requests
}

func TestEventsCostNoMoreWritesThanWithClientGo(t *testing.T) {
	opts := ctrl.Options{Logger: logr.Discard(), Metrics: metricsserver.Options{BindAddress: "0"}}
	for _, load := range eventLoads {
		t.Run(load.name, func(t *testing.T) {
			onBothEventAPIs(t, func(t *testing.T, api eventAPI) {
				var theirs, ours eventapi.Server
				stockWrites := writesOf(t, expect.Must(ctrl.NewManager(theirs.Config(), opts)), &theirs, api, load)
				writes := writesOf(t, expect.Must(manager.New(ours.Config(), opts, manager.Options{})), &ours, api, load)
				stockEvents, stockCounted := theirs.Totals()
				events, counted := ours.Totals()
				finalWrites := ours.Requests() - writes
				t.Logf("client-go: %d writes, %d Events, %d counted; lastcall: %d+%d writes, %d Events, %d counted",
					stockWrites, stockEvents, stockCounted, writes, finalWrites, events, counted)

				if writes > stockWrites || events < stockEvents {
					t.Error("want no more writes than client-go, and no fewer Events")
				}
				// An Event that was held back altogether takes a patch and a create.
				if finalWrites > events+(events-stockEvents) {
					t.Error("want one write for each final count")
				}
				expect.Equal(t, "counted", counted, load.occurrences)
			})
		})
	}
}

func TestAnOutageDoesNotHoldUpAnAfterFlushHook(t *testing.T) {
	onBothEventAPIs(t, func(t *testing.T, api eventAPI) {
		r := newEventRig(t, &eventapi.Server{Latency: time.Hour}, manager.Options{})
		r.add(flush.NewRunnable("pool", flush.AfterFlush(flush.ShutdownFunc(takes(time.Second))))).start()
		api.recorder(r)(numberedPod("shop", 1), "Killed", "text")
		expect.NoError(t, r.signal().exitsAfter(ceiling))
		r.wantOutcome("pool", manager.OutcomeFinished)
	})
}
