package kubeevents_test

import (
	"context"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
	"github.com/lastcall-k8s/lastcall/manager"
)

// The core API has no limit on an Event's message, and answers with the whole Event.
func TestALargeCoreEventIsWrittenAndHoldsUpNothing(t *testing.T) {
	ns, log := testenv.Namespace(t), &logtest.Log{}
	mgr := expect.Must(manager.New(testenv.Config(t), ctrl.Options{
		Logger: log.Logger(), Metrics: metricsserver.Options{BindAddress: "0"},
	}, manager.Options{GracePeriod: 2 * time.Minute}))
	ctx, signal := context.WithCancel(t.Context())
	defer signal()
	done := make(chan error, 1)
	go func() { done <- mgr.Start(ctx) }()

	recorder := mgr.GetEventRecorderFor("shop") //nolint:staticcheck // The old API is under test.
	for count := int32(1); count <= 2; count++ {
		recorder.Event(pod(ns, "web"), corev1.EventTypeWarning, "Large", strings.Repeat("x", 1126<<10))
		expect.Eventually(t, "the large Event", func() bool {
			events := expect.Must(admin(t).CoreV1().Events(ns).List(t.Context(), metav1.ListOptions{})).Items
			return len(events) == 1 && events[0].Count == count
		})
	}
	recorder.Event(pod(ns, "web"), corev1.EventTypeWarning, "Killed", "later")
	signal()
	expect.NoError(t, <-done)
	if queues := mgr.Report().Queues; counts(t, ns)["later"] != 1 || queues[0] != (manager.QueueReport{Name: "events.core", Accepted: 3, Delivered: 3}) {
		t.Errorf("got %+v\n%s", queues, log)
	}
}
