// Package destination sends the watchdog's reports to the log, a metric, an
// Event, and any of Telegram, Slack and HTTP.
package destination

import (
	"errors"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/kubeevents"
	"github.com/lastcall-k8s/lastcall/internal/watchdog/incident"
)

// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

var reportsTotal = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "lastcall_watchdog_reports_total",
	Help: "Containers that did not stop cleanly.",
}, []string{"namespace", "reason"})

// Set is all the destinations. Each has its own queue, so that one that is down
// does not slow the others.
type Set struct {
	log    logr.Logger
	events events.EventRecorder
	queues []func(incident.Incident)
}

// New builds the configured destinations and adds their queues to the manager,
// which delivers or parks what they hold at shutdown.
func New(mgr ctrl.Manager, opts *Options) (*Set, error) {
	store, storeErr := opts.store(mgr.GetConfig())
	telegram, telegramErr := opts.telegram()
	slack, slackErr := opts.slack()
	http, httpErr := opts.http()
	if err := errors.Join(storeErr, telegramErr, slackErr, httpErr); err != nil {
		return nil, err
	}

	queueOpts := flush.QueueOptions{Store: store}
	if store != nil {
		queueOpts.SyncAfter = time.Second
	}
	recorder, err := kubeevents.NewRecorder(mgr.GetConfig(), mgr.GetScheme(), "lastcall-watchdog", queueOpts)
	if err != nil {
		return nil, err
	}
	s := &Set{log: mgr.GetLogger().WithName("watchdog"), events: recorder}
	text := func(i incident.Incident) string { return i.Text }
	whole := func(i incident.Incident) incident.Incident { return i }
	return s, errors.Join(
		mgr.Add(recorder),
		addQueue(s, mgr, "telegram", telegram, queueOpts, text),
		addQueue(s, mgr, "slack", slack, queueOpts, text),
		addQueue(s, mgr, "http", http, queueOpts, whole),
	)
}

func addQueue[T any](s *Set, mgr ctrl.Manager, name string, sink flush.Sink[T], opts flush.QueueOptions, message func(incident.Incident) T) error {
	if sink == nil {
		return nil
	}
	queue, err := flush.NewQueue(name, sink, opts)
	if err != nil {
		return err
	}
	s.log.Info("Sending reports", "destination", name)
	// A queue counts and logs what it refuses.
	s.queues = append(s.queues, func(i incident.Incident) { _ = queue.Send(message(i)) })
	return mgr.Add(queue)
}

// Report sends an incident everywhere. It does not block.
func (s *Set) Report(i incident.Incident) {
	s.log.Info("Container did not stop cleanly", "reason", i.Reason, "namespace", i.Namespace,
		"workload", i.Workload.Kind+"/"+i.Workload.Name, "pod", i.Pod, "container", i.Container,
		"gracePeriod", (time.Duration(i.GracePeriodSeconds) * time.Second).String(), "text", i.Text)
	reportsTotal.WithLabelValues(i.Namespace, string(i.Reason)).Inc()

	workload := &corev1.ObjectReference{
		APIVersion: i.Workload.APIVersion, Kind: i.Workload.Kind, Namespace: i.Namespace, Name: i.Workload.Name, UID: i.Workload.UID,
	}
	// Naming the container keeps its Event out of a series with its neighbours'.
	container := &corev1.ObjectReference{
		APIVersion: "v1", Kind: "Pod", Namespace: i.Namespace, Name: i.Pod, UID: i.PodUID,
		FieldPath: "spec.containers{" + i.Container + "}",
	}
	s.events.Eventf(workload, container, corev1.EventTypeWarning, string(i.Reason), "Stopping", "%s", i.Text)

	for _, send := range s.queues {
		send(i)
	}
}
