package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/lastcall-k8s/lastcall/internal/testutil/kubelet"
	"github.com/lastcall-k8s/lastcall/manager"
)

// podHistory keeps the last status of each of the operator's Pods, which the
// cluster forgets within a second of the Pod's end. It writes each change to the journal.
type podHistory struct {
	journal *slog.Logger

	mu   sync.Mutex
	pods map[string]seenPod
}

type seenPod struct {
	*corev1.Pod
	gone bool
}

func watchPods(ctx context.Context, kube kubernetes.Interface, journal *slog.Logger) *podHistory {
	h := &podHistory{journal: journal, pods: map[string]seenPod{}}
	go kubelet.WatchPods(kube, namespace, h.see).RunWithContext(ctx)
	return h
}

func (h *podHistory) see(pod *corev1.Pod, gone bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := seenPod{pod, gone}
	if before, known := h.pods[pod.Name]; !known || before.String() != now.String() {
		h.journal.Info("Pod changed", "pod", pod.Name, "ip", pod.Status.PodIP, "state", now.String())
	}
	h.pods[pod.Name] = now
}

func (p seenPod) String() string {
	state := "not ready"
	switch {
	case p.gone:
		state = "gone"
	case p.DeletionTimestamp != nil:
		state = "deleted"
	case kubelet.Ready(p.Pod):
		state = "ready"
	}
	if end := p.lastEnd(); end != nil {
		state += fmt.Sprintf("; %d restarts; last exit %d (%s) %s", p.container().RestartCount, end.ExitCode, end.Reason, end.Message)
	}
	return state
}

func (p seenPod) container() corev1.ContainerStatus {
	if p.Pod == nil || len(p.Status.ContainerStatuses) == 0 {
		return corev1.ContainerStatus{}
	}
	return p.Status.ContainerStatuses[0]
}

// lastEnd returns how the Pod's container last ended, or nil.
func (p seenPod) lastEnd() *corev1.ContainerStateTerminated {
	return cmp.Or(p.container().State.Terminated, p.container().LastTerminationState.Terminated)
}

// stoppedCleanly reports whether the container ran once, exited with 0, and left
// a report that says "finished" and lists nothing as unprotected.
func (p seenPod) stoppedCleanly() bool {
	var report manager.Report
	end := p.lastEnd()
	return end != nil && end.ExitCode == 0 && p.container().RestartCount == 0 &&
		json.Unmarshal([]byte(end.Message), &report) == nil && report.Outcome == manager.OutcomeFinished && len(report.Unprotected) == 0
}

func (h *podHistory) get(name string) seenPod {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.pods[name]
}

func (h *podHistory) isGone(name string) bool { return h.get(name).gone }

// serving returns the Pods that are ready and have not been deleted.
func (h *podHistory) serving() (pods []*corev1.Pod) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, pod := range h.pods {
		if !pod.gone && kubelet.Ready(pod.Pod) {
			pods = append(pods, pod.Pod)
		}
	}
	return pods
}
