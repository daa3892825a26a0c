package controller

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
)

// recent is the age of the oldest stop that counts in the first list of Pods. A
// status can be months old, and only its Event, which expires, shows whether
// that stop has been reported.
const recent = 5 * time.Minute

// podEvents turns the informer's events into metrics and incidents.
type podEvents struct {
	workloadOf func(*corev1.Pod) incident.Workload
	above      func(owner) incident.Workload
	found      func(found incident.Incident, beforeStart bool)

	mu      sync.Mutex // Each watched namespace has its own informer.
	pods    history
	owned   map[owner]int // how many Pods each has
	metrics *stopMetrics
}

// newPodEvents reads owners from the cache. ctx ends the wait for its first sync.
func newPodEvents(ctx context.Context, cache client.Reader, found func(incident.Incident, bool)) *podEvents {
	return &podEvents{
		workloadOf: func(pod *corev1.Pod) incident.Workload { return workloadOf(ctx, cache, pod) },
		above:      func(o owner) incident.Workload { return o.workload(ctx, cache, "") },
		found:      found, pods: history{}, owned: map[owner]int{}, metrics: newStopMetrics(),
	}
}

func (e *podEvents) OnAdd(obj any, inInitialList bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	pod := obj.(*corev1.Pod)
	e.countOwned(pod, +1)
	if inInitialList {
		e.catchUp(pod)
	} else {
		e.observe(pod)
	}
}

func (e *podEvents) OnUpdate(oldObj, newObj any) {
	e.mu.Lock()
	defer e.mu.Unlock()
	old, pod := oldObj.(*corev1.Pod), newObj.(*corev1.Pod)
	if old.UID != pod.UID { // The Pod was replaced while the watch was broken.
		delete(e.pods, old.UID)
	}
	e.countOwned(pod, +1)
	e.countOwned(old, -1)
	e.observe(pod)
}

func (e *podEvents) OnDelete(obj any) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	if pod, ok := obj.(*corev1.Pod); ok {
		e.observe(pod)
		e.countOwned(pod, -1)
		delete(e.pods, pod.UID)
	}
}

func (e *podEvents) countOwned(pod *corev1.Pod, delta int) {
	o := ownerOf(pod)
	if e.owned[o] += delta; e.owned[o] <= 0 {
		delete(e.owned, o)
	}
}

// observe handles a Pod that has just changed.
func (e *podEvents) observe(pod *corev1.Pod) {
	for _, stop := range e.pods.newStops(pod) {
		stop.Workload = e.workloadOf(pod)
		if stop.duringDeletion {
			e.metrics.count(stop.Stop)
		}
		e.judge(stop.Stop, false)
	}
}

// catchUp handles a Pod as it was when the watch began.
func (e *podEvents) catchUp(pod *corev1.Pod) {
	for _, stop := range e.pods.newStops(pod) {
		if time.Since(stop.State.FinishedAt.Time) > recent {
			continue
		}
		if e.pods[pod.UID].grace == 0 {
			// The final delete has erased the deadline, so a kill may have come before the deletion.
			stop.Deadline = time.Time{}
		}
		stop.Workload = e.workloadOf(pod)
		e.judge(stop.Stop, true)
	}
}

func (e *podEvents) judge(stop incident.Stop, beforeStart bool) {
	if found, bad := incident.Of(stop); bad && !muted(stop.Pod) {
		e.found(found, beforeStart)
	}
}

func muted(pod *corev1.Pod) bool {
	is, _ := incident.Muted(pod.Annotations) // The webhook warns about a bad value.
	return is
}

func (e *podEvents) dropSeriesOfGoneWorkloads() {
	e.mu.Lock()
	defer e.mu.Unlock()
	withPods := map[incident.WorkloadKey]bool{}
	for o := range e.owned {
		withPods[e.above(o).In(o.namespace)] = true
	}
	e.metrics.dropAllBut(withPods)
}
