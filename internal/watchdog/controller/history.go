package controller

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-k8s/lastcall/internal/podspec"
	"github.com/lastcall-k8s/lastcall/internal/watchdog/incident"
)

// history holds what later events no longer say about a Pod. Only a Pod that is
// being deleted, or has a suspect container, has an entry.
type history map[types.UID]podHistory

type podHistory struct {
	// The final delete overwrites these two in the Pod.
	grace    time.Duration
	deadline time.Time
	// forced says that the deletion had no grace period from the start.
	forced bool
	// seen holds, by container name, the last few runs that have ended.
	seen map[string][]run
}

// run identifies one run of a container: by its ID, else by its end.
type run struct {
	id       string
	finished int64
}

// runsKept bounds the entry of a container that restarts for ever. A status
// shows two runs at most.
const runsKept = 4

// newStops returns the suspect stops that no earlier event of this Pod showed.
func (h history) newStops(pod *corev1.Pod) []incident.Stop {
	past := h[pod.UID]
	past.noteDeletion(pod)
	grace := past.grace
	if grace == 0 && !past.forced {
		grace = podspec.GracePeriod(&pod.Spec)
	}
	var stops []incident.Stop
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		for _, state := range []*corev1.ContainerStateTerminated{status.LastTerminationState.Terminated, status.State.Terminated} {
			if state != nil && past.firstSight(status.Name, state) {
				stops = append(stops, incident.Stop{Pod: pod, Container: status.Name, State: state, Grace: grace, Deadline: past.deadline})
			}
		}
	}
	// The final delete has none either, but it follows the containers' end.
	past.forced = past.forced || !past.deadline.IsZero() && past.grace == 0 && len(stops) == 0
	if past.seen != nil || !past.deadline.IsZero() {
		h[pod.UID] = past
	}
	return stops
}

// noteDeletion follows a delete that shortens the grace period, but not the
// final one, which sets it to zero.
func (p *podHistory) noteDeletion(pod *corev1.Pod) {
	switch seconds := pod.DeletionGracePeriodSeconds; {
	case pod.DeletionTimestamp == nil:
	case seconds != nil && *seconds > 0:
		p.grace, p.deadline = podspec.Seconds(*seconds), pod.DeletionTimestamp.Time
	case p.deadline.IsZero():
		p.deadline = pod.DeletionTimestamp.Time
	}
}

func (p *podHistory) firstSight(container string, state *corev1.ContainerStateTerminated) bool {
	this := run{id: state.ContainerID}
	if this.id == "" {
		this.finished = state.FinishedAt.Unix()
	}
	if slices.Contains(p.seen[container], this) {
		return false
	}
	if p.seen == nil {
		p.seen = map[string][]run{}
	}
	runs := p.seen[container]
	p.seen[container] = append(runs[max(0, len(runs)+1-runsKept):], this)
	return true
}
