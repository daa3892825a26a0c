package controller

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/internal/podspec"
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
	seen map[string][]string
}

// runsKept bounds the entry of a container that restarts for ever. A status
// shows two runs at most.
const runsKept = 4

// newStop is a stop that no earlier event of its Pod showed.
type newStop struct {
	incident.Stop
	// duringDeletion says that the container was still running when its Pod was
	// deleted, so that the share of the grace period that it used has a meaning.
	duringDeletion bool
}

// newStops notes an event of a Pod, and returns the stops that are new in it.
func (h history) newStops(pod *corev1.Pod) []newStop {
	past := h[pod.UID]
	// The event that first shows a deletion holds the status from before it, unless
	// the watch has missed events. A later one has only what has happened since.
	earliest := -incident.ClockSlack
	if past.deadline.IsZero() {
		earliest = time.Second
	}
	past.noteDeletion(pod)
	grace := past.grace
	if grace == 0 && !past.forced {
		grace = podspec.GracePeriod(&pod.Spec)
	}
	var stops []newStop
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		for _, state := range []*corev1.ContainerStateTerminated{status.LastTerminationState.Terminated, status.State.Terminated} {
			stop := incident.Stop{Pod: pod, Container: status.Name, State: state, Grace: grace, Deadline: past.deadline}
			if state != nil && !stop.MadeUp() && past.firstSight(status.Name, incident.Run(state)) {
				stops = append(stops, newStop{stop, stop.KilledInDeletion() || past.grace > 0 && stop.Took() >= earliest})
			}
		}
	}
	// The final delete has no grace period either, but it follows the containers' end.
	anyKilled := slices.ContainsFunc(stops, newStop.KilledInDeletion)
	past.forced = past.forced || !past.deadline.IsZero() && past.grace == 0 && !anyKilled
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

func (p *podHistory) firstSight(container, run string) bool {
	if slices.Contains(p.seen[container], run) {
		return false
	}
	if p.seen == nil {
		p.seen = map[string][]string{}
	}
	runs := p.seen[container]
	p.seen[container] = append(runs[max(0, len(runs)+1-runsKept):], run)
	return true
}
