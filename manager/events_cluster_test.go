package manager_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
	"github.com/lastcall-k8s/lastcall/manager"
)

// startForEvents runs a manager. stop sends the signal, and wants a clean exit.
func startForEvents(t *testing.T, cfg *rest.Config, opts ctrl.Options) (mgr *manager.Manager, log *logtest.Log, stop func()) {
	log = &logtest.Log{}
	opts.Logger, opts.Metrics.BindAddress = log.Logger(), "0"
	mgr, err := manager.New(cfg, opts, manager.Options{GracePeriod: 2 * time.Minute})
	expect.NoError(t, err)
	ctx, signal := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- mgr.Start(ctx) }()
	<-mgr.Elected()
	return mgr, log, func() {
		signal()
		expect.NoError(t, <-done)
	}
}

// listEvents returns the Events of both APIs, in the old one's form.
func listEvents(t *testing.T, namespace, reason string) []corev1.Event {
	t.Helper()
	list, err := kubernetes.NewForConfigOrDie(testenv.Config(t)).CoreV1().Events(namespace).List(t.Context(),
		metav1.ListOptions{FieldSelector: "reason=" + reason})
	expect.NoError(t, err)
	return list.Items
}

func TestEachRecorderNeedsOnlyItsOwnPermission(t *testing.T) {
	for i, api := range eventAPIs {
		t.Run(api.queue, func(t *testing.T) {
			ns, other := testenv.Namespace(t), eventAPIs[1-i]
			cfg := testenv.User(t, ns).Config()
			testenv.AllowEvents(t, ns, ns, api.group, "create", "patch")
			cfg.QPS, cfg.Burst = 1, 1 // The Events would take minutes at this rate.
			mgr, log, stop := startForEvents(t, cfg, ctrl.Options{})
			for n := range 200 {
				api.recorder(mgr)(numberedPod(ns, n), "Single", "text")
				api.recorder(mgr)(numberedPod(ns, 0), "Repeated", "text")
			}
			other.recorder(mgr)(numberedPod(ns, 0), "Forbidden", "text")
			stop()

			expect.Equal(t, "single Events", len(listEvents(t, ns, "Single")), 200)
			repeated := listEvents(t, ns, "Repeated")
			if len(repeated) != 1 || repeated[0].Count != 200 && (repeated[0].Series == nil || repeated[0].Series.Count != 200) {
				t.Errorf("got %+v, want one Event with a count of 200", repeated)
			}
			if !slices.Contains(mgr.Report().Queues, manager.QueueReport{Name: other.queue, Accepted: 1, Rejected: 1}) ||
				len(log.Errors(other.queue, "forbidden")) == 0 {
				t.Errorf("the other API's Event is not reported as rejected: %+v\n%s", mgr.Report().Queues, log)
			}
		})
	}
}

func TestAnEventHasTheFieldsThatStockGivesIt(t *testing.T) {
	ns := testenv.Namespace(t)
	opts := ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}}
	stock := expect.Must(ctrl.NewManager(testenv.Config(t), opts))
	go func() { _ = stock.Start(t.Context()) }()
	ours, _, stop := startForEvents(t, testenv.Config(t), opts)
	defer stop()

	pod, node := numberedPod(ns, 1), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}}
	for _, mgr := range []ctrl.Manager{stock, ours} {
		mgr.GetEventRecorder("shop").Eventf(pod, node, corev1.EventTypeNormal, "New", "Stop", "after %d s", 30)
		old := mgr.GetEventRecorderFor("shop") //nolint:staticcheck // The old API is under test.
		old.AnnotatedEventf(pod, map[string]string{"trace": "1"}, corev1.EventTypeNormal, "Annotated", "%s", strings.Repeat("long", 500))
		old.Eventf(pod, corev1.EventTypeWarning, "Formatted", "after %d s", 30)
		old.Event(pod, corev1.EventTypeWarning, "Plain", "100%s")
	}
	for _, reason := range []string{"New", "Annotated", "Formatted", "Plain"} {
		expect.Eventually(t, "both Events", func() bool { return len(listEvents(t, ns, reason)) == 2 })
		var described []string
		for _, e := range listEvents(t, ns, reason) {
			times := fmt.Sprint(e.EventTime.IsZero(), e.FirstTimestamp.IsZero(), e.LastTimestamp.IsZero())
			e.ObjectMeta = metav1.ObjectMeta{Annotations: e.Annotations}
			e.EventTime, e.FirstTimestamp, e.LastTimestamp = metav1.MicroTime{}, metav1.Time{}, metav1.Time{}
			described = append(described, times+e.String())
		}
		expect.Equal(t, reason, described[0], described[1])
	}
}

func TestACustomBroadcasterGetsTheOldAPIsEvents(t *testing.T) {
	ns := testenv.Namespace(t)
	broadcaster := record.NewBroadcaster()
	defer broadcaster.Shutdown()
	seen := make(chan string, 2)
	broadcaster.StartEventWatcher(func(e *corev1.Event) { seen <- e.Reason })
	mgr, _, stop := startForEvents(t, testenv.Config(t), ctrl.Options{EventBroadcaster: broadcaster})
	eventAPIs[0].recorder(mgr)(numberedPod(ns, 1), "New", "text")
	eventAPIs[1].recorder(mgr)(numberedPod(ns, 1), "Old", "text")
	expect.Eventually(t, "the broadcaster's Event", func() bool { return len(seen) > 0 && len(listEvents(t, ns, "Old")) == 1 })
	stop()
	expect.Equal(t, "the broadcaster's Event", <-seen, "Old")
	wantOnlyQueue(t, mgr.Report(), manager.QueueReport{Name: eventAPIs[0].queue, Accepted: 1, Delivered: 1})
}

func TestLeaderElectionRecordsItsEventWithoutAQueue(t *testing.T) {
	ns := testenv.Namespace(t)
	mgr, _, stop := startForEvents(t, testenv.Config(t), ctrl.Options{LeaderElection: true, LeaderElectionID: "shop", LeaderElectionNamespace: ns})
	expect.Eventually(t, "the Event", func() bool { return len(listEvents(t, ns, "LeaderElection")) > 0 })
	stop()
	expect.Equal(t, "queues", len(mgr.Report().Queues), 0)
}
