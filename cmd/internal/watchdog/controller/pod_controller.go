// Package controller watches Pods for containers that stop.
package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch
// +kubebuilder:rbac:groups=apps,resources=replicasets,verbs=list;watch
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=list;watch

// PodWatchdog measures each stop of a container, and finds the bad ones. It
// runs on every replica.
//
// It is not a reconciler. A killed container's status exists only in watch
// events, so a later Get finds nothing, and a work queue would drop at the
// signal what it still held.
type PodWatchdog struct {
	// Found is called once for each bad stop, and must not block. beforeStart says
	// that the stop came before this process began to watch.
	Found func(found incident.Incident, beforeStart bool)

	events *podEvents
}

// SetupWithManager adds the watchdog, its metrics and its readiness check to a
// manager that was built with [CacheOptions]. ctx ends at the signal.
func (w *PodWatchdog) SetupWithManager(ctx context.Context, mgr ctrl.Manager) error {
	cache := mgr.GetCache()
	for _, kind := range intermediaries {
		if _, err := cache.GetInformer(ctx, metadataOf(kind)); err != nil {
			return fmt.Errorf("watching %ss: %w", kind.Kind, err)
		}
	}
	pods, err := cache.GetInformer(ctx, &corev1.Pod{})
	if err != nil {
		return fmt.Errorf("watching Pods: %w", err)
	}
	w.events = newPodEvents(ctx, cache, w.Found)
	registration, err := pods.AddEventHandler(w.events)
	if err != nil {
		return fmt.Errorf("watching Pods: %w", err)
	}
	ready := func(*http.Request) error {
		if !registration.HasSynced() {
			return errors.New("not watching Pods yet")
		}
		return nil
	}
	return errors.Join(metrics.Registry.Register(w.events.metrics.graceUsed), mgr.AddReadyzCheck("pods", ready), mgr.Add(w))
}

// NeedLeaderElection returns false: a standby must see what the leader may miss.
func (*PodWatchdog) NeedLeaderElection() bool { return false }

// Start drops the series of workloads that are gone, until ctx ends.
func (w *PodWatchdog) Start(ctx context.Context) error {
	wait.Until(w.events.dropSeriesOfGoneWorkloads, time.Minute, ctx.Done())
	return nil
}
