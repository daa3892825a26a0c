package incident

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-k8s/lastcall/internal/podspec"
)

// Stop is what is known of the end of one container.
type Stop struct {
	Pod       *corev1.Pod
	Workload  Workload
	Container string
	State     *corev1.ContainerStateTerminated
	// Grace is the grace period in force. Deadline is its end, or zero if the
	// Pod is not being deleted.
	Grace    time.Duration
	Deadline time.Time
}

// Ending says how a container ended. It is a metric label.
type Ending string

// The endings.
const (
	Clean     Ending = "clean"
	BySIGTERM Ending = "sigterm"
	Failed    Ending = "failed"
	Killed    Ending = "killed"
)

// ClockSlack allows for whole-second timestamps from two clocks: the node's and
// the API server's.
const ClockSlack = 2 * time.Second

const (
	exitSIGKILL = 128 + 9
	exitSIGTERM = 128 + 15
	reasonOOM   = "OOMKilled"
)

// Run tells one run of a container from its other runs.
func Run(state *corev1.ContainerStateTerminated) string {
	return cmp.Or(state.ContainerID, strconv.FormatInt(state.FinishedAt.Unix(), 10))
}

// Suspect reports whether a container that ended like this can be an incident.
func Suspect(state *corev1.ContainerStateTerminated) bool {
	s := Stop{State: state}
	return !s.MadeUp() && (s.Ending() == Killed || reasonOfOutcome[parseReport(state.Message).Outcome] != "")
}

// MadeUp reports whether the kubelet wrote this status, with exit code 137, for
// a container whose real end it did not see.
func (s Stop) MadeUp() bool {
	return s.State.Reason == "ContainerStatusUnknown" || s.State.Reason == "RestartingAllContainers"
}

// Ending returns how the container ended. Running out of memory is a failure,
// since no grace period would have helped.
func (s Stop) Ending() Ending {
	switch code := s.State.ExitCode; {
	case code == 0:
		return Clean
	case code == exitSIGTERM:
		return BySIGTERM
	case code == exitSIGKILL && s.State.Reason != reasonOOM:
		return Killed
	}
	return Failed
}

// Took returns the time from the Pod's deletion to the container's end. It is
// negative for a container that had ended before.
func (s Stop) Took() time.Duration {
	if s.State.FinishedAt.IsZero() {
		return s.Grace
	}
	return s.State.FinishedAt.Sub(s.Deadline.Add(-s.Grace))
}

// GraceUsed returns the share of the grace period that the stop took, from 0 to 1.
func (s Stop) GraceUsed() float64 {
	return min(max(s.Took().Seconds()/max(s.Grace, podspec.KubeletFloor).Seconds(), 0), 1)
}

// KilledInDeletion reports whether the container got SIGKILL while its Pod was
// being deleted.
func (s Stop) KilledInDeletion() bool { return s.kill() != "" }

// kill tells by its time whether a SIGKILL belongs to the Pod's deletion.
func (s Stop) kill() Reason {
	switch {
	case s.Ending() != Killed || s.Deadline.IsZero():
		return ""
	case s.Took() >= s.Grace-ClockSlack:
		return GracePeriodExceeded
	case s.Took() >= -ClockSlack:
		return KilledDuringShutdown
	}
	return ""
}

func (s Stop) isInitContainer() bool {
	return slices.ContainsFunc(s.Pod.Status.InitContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == s.Container })
}

// lateMainContainer returns, for the stop of a native sidecar, a main container
// that ran until the deadline. The kubelet signals a sidecar only after the main
// containers have ended, so such a sidecar had no time of its own.
func (s Stop) lateMainContainer() (late *corev1.ContainerStatus) {
	if !s.isInitContainer() {
		return nil
	}
	for _, main := range s.Pod.Status.ContainerStatuses {
		switch end := main.State.Terminated; {
		case main.State.Running != nil:
			return &main
		case end == nil || s.Deadline.Sub(end.FinishedAt.Time) > ClockSlack:
		case Suspect(end):
			return &main
		default:
			late = &main // Another one may be more to blame.
		}
	}
	return late
}
