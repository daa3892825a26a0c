// Package controller watches Pods for containers that do not stop cleanly.
package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/lastcall-k8s/lastcall/internal/watchdog/incident"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch
// +kubebuilder:rbac:groups=apps,resources=replicasets,verbs=list;watch
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=list;watch

// PodWatchdog reports each bad stop once, while this replica leads.
//
// It is not a reconciler. A killed container's status exists only in watch
// events, so a later Get finds nothing, and a work queue would drop at the
// signal what it still held. Each event goes straight to Report.
type PodWatchdog struct {
	// Report must not block.
	Report func(incident.Incident)
	// LeaderElection says that this replica may be a standby, and so is ready
	// before it watches.
	LeaderElection bool

	cache    cache.Cache
	pods     cache.Informer
	watching atomic.Bool
}

// SetupWithManager adds the watchdog and its readiness check to a manager that
// was built with [CacheOptions]. A standby fills its caches too, so that it can
// take over at once.
func (w *PodWatchdog) SetupWithManager(ctx context.Context, mgr ctrl.Manager) (err error) {
	w.cache = mgr.GetCache()
	if w.pods, err = w.cache.GetInformer(ctx, &corev1.Pod{}); err != nil {
		return fmt.Errorf("watching Pods: %w", err)
	}
	for _, kind := range intermediaries {
		if _, err := w.cache.GetInformer(ctx, metadataOf(kind)); err != nil {
			return fmt.Errorf("watching %ss: %w", kind.Kind, err)
		}
	}
	return errors.Join(mgr.AddReadyzCheck("pods", w.ready), mgr.Add(w))
}

func (w *PodWatchdog) ready(*http.Request) error {
	if w.watching.Load() || w.LeaderElection && w.pods.HasSynced() {
		return nil
	}
	return errors.New("not watching Pods yet")
}

// Start watches until ctx ends. Nothing is reported after it returns, although
// the cache lives on through the drain: by then another replica may lead.
func (w *PodWatchdog) Start(ctx context.Context) error {
	events := &podEvents{owners: w.cache, report: w.Report, pods: history{}}
	defer events.stop()
	registration, err := w.pods.AddEventHandler(events)
	if err != nil {
		return fmt.Errorf("watching Pods: %w", err)
	}
	w.watching.Store(true)
	ctrl.Log.WithName("watchdog").Info("Watching for containers that do not stop cleanly")
	<-ctx.Done()
	return w.pods.RemoveEventHandler(registration)
}

// podEvents handles the events of one term of leadership.
type podEvents struct {
	owners client.Reader
	report func(incident.Incident)

	mu      sync.Mutex // each watched namespace has its own informer
	pods    history
	stopped bool
}

func (e *podEvents) stop() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stopped = true
}

// OnAdd takes what the initial list holds as reported by the previous leader.
func (e *podEvents) OnAdd(obj any, inInitialList bool) {
	e.observe(obj.(*corev1.Pod), !inInitialList)
}

func (e *podEvents) OnUpdate(oldObj, newObj any) {
	old, pod := oldObj.(*corev1.Pod), newObj.(*corev1.Pod)
	if old.UID != pod.UID { // replaced while the watch was broken
		e.forget(old)
	}
	e.observe(pod, true)
}

func (e *podEvents) OnDelete(obj any) {
	if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	if pod, ok := obj.(*corev1.Pod); ok {
		e.observe(pod, true)
		e.forget(pod)
	}
}

func (e *podEvents) forget(pod *corev1.Pod) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.pods, pod.UID)
}

func (e *podEvents) observe(pod *corev1.Pod, report bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	stops := e.pods.newStops(pod)
	if !report || e.stopped {
		return
	}
	for _, stop := range stops {
		stop.Workload = workloadOf(e.owners, pod)
		if found, ok := incident.Of(stop); ok {
			e.report(found)
		}
	}
}
