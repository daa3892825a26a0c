// Package incident decides whether a container stopped badly, and words the
// report.
package incident

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-k8s/lastcall/manager"
)

// Reason says what went wrong. It is the Event's reason and a metric label.
type Reason string

// The reasons, in order of precedence.
const (
	GracePeriodExceeded  Reason = "GracePeriodExceeded"
	KilledDuringShutdown Reason = "KilledDuringShutdown"
	ShutdownUnfinished   Reason = "ShutdownUnfinished"
	MessagesAbandoned    Reason = "MessagesAbandoned"
	ShutdownOverran      Reason = "ShutdownOverran"
)

// Incident is one bad stop of one container. Its JSON form is what HTTP
// receivers get, and what a store keeps.
type Incident struct {
	Reason             Reason    `json:"reason"`
	Namespace          string    `json:"namespace"`
	Workload           Workload  `json:"workload"`
	Pod                string    `json:"pod"`
	PodUID             types.UID `json:"podUID"`
	Container          string    `json:"container"`
	GracePeriodSeconds int64     `json:"gracePeriodSeconds"`
	// Text says all of the above, and what to change.
	Text string `json:"text"`
}

// Workload is the object whose spec a person would edit.
type Workload struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	// UID is empty if the workload was known only by name.
	UID types.UID `json:"uid,omitempty"`
}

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

const (
	exitSIGKILL = 128 + 9
	reasonOOM   = "OOMKilled"
	// reasonLost comes with an exit code that the kubelet has made up.
	reasonLost = "ContainerStatusUnknown"
	// clockSlack allows for whole-second timestamps from two clocks.
	clockSlack = 2 * time.Second
)

// Suspect reports whether a container that ended like this can be an incident.
func Suspect(state *corev1.ContainerStateTerminated) bool {
	return killed(state) || troubled(parseReport(state.Message)) != ""
}

func killed(state *corev1.ContainerStateTerminated) bool {
	return state.ExitCode == exitSIGKILL && state.Reason != reasonOOM && state.Reason != reasonLost
}

// Of returns the incident that a stop amounts to, if any.
func Of(s Stop) (Incident, bool) {
	report := parseReport(s.State.Message)
	reason := s.kill()
	if reason == "" {
		reason = troubled(report)
	}
	if reason == "" {
		return Incident{}, false
	}
	workload := Workload{
		APIVersion: plain(s.Workload.APIVersion, maxObjectName), Kind: plain(s.Workload.Kind, maxName),
		Name: plain(s.Workload.Name, maxObjectName), UID: types.UID(plain(string(s.Workload.UID), maxName)),
	}
	text := fmt.Sprintf("%s %s/%s: container %s of pod %s %s",
		workload.Kind, s.Pod.Namespace, workload.Name, s.Container, s.Pod.Name, s.explain(reason, report))
	return Incident{
		Reason: reason, Namespace: s.Pod.Namespace, Workload: workload,
		Pod: s.Pod.Name, PodUID: s.Pod.UID, Container: s.Container,
		GracePeriodSeconds: int64(s.Grace / time.Second),
		Text:               strings.Join(append([]string{text}, details(report)...), " "),
	}, true
}

// kill tells by its time whether a SIGKILL belongs to the Pod's deletion.
func (s Stop) kill() Reason {
	switch early := s.Deadline.Sub(s.State.FinishedAt.Time); {
	case !killed(s.State) || s.Deadline.IsZero():
		return ""
	case s.State.FinishedAt.IsZero() || early <= clockSlack:
		return GracePeriodExceeded
	case early <= s.Grace+clockSlack:
		return KilledDuringShutdown
	}
	return ""
}

func troubled(report manager.Report) Reason {
	switch report.Outcome {
	case manager.OutcomeStopping:
		return ShutdownUnfinished
	case manager.OutcomeAbandoned:
		return MessagesAbandoned
	case manager.OutcomeOverran:
		return ShutdownOverran
	}
	return ""
}

// explain says what happened, then what to change.
func (s Stop) explain(reason Reason, report manager.Report) string {
	const raise = "raise terminationGracePeriodSeconds."
	grace := fmt.Sprintf("its grace period of %ds", s.Grace/time.Second)
	switch reason {
	case GracePeriodExceeded:
		advice := "Make it exit on SIGTERM, or "
		if report.Outcome == manager.OutcomeStopping {
			advice = "lastcall was still shutting down and expected more time: let it read its own Pod, lower LASTCALL_GRACE_PERIOD, or "
		} else if report.Outcome != "" {
			advice = "It stayed after lastcall had shut down: exit as soon as Start returns, or "
		}
		return "was killed at the end of " + grace + ". " + advice + raise
	case KilledDuringShutdown:
		return "was killed while stopping, before the end of " + grace +
			". Make it exit sooner on SIGTERM, and look for a node shutdown or another sender of SIGKILL."
	case ShutdownUnfinished:
		if s.State.Reason == reasonOOM {
			return "ran out of memory (OOMKilled) while shutting down, within " + grace + ". Raise its memory limit."
		}
		return fmt.Sprintf("ended with exit code %d before its shutdown had finished, with %s. "+
			"Look in its log for a crash; if a probe or an eviction killed it sooner, lower LASTCALL_GRACE_PERIOD.", s.State.ExitCode, grace)
	case MessagesAbandoned:
		return "abandoned messages that it could not deliver within " + grace + ". Mend the destination, give the queue a Store, or " +
			raise + s.shortfall(report)
	default:
		return "overran the shutdown ceiling set by " + grace + ". Make what overran finish sooner, or " + raise + s.shortfall(report)
	}
}

// shortfall is a sentence for a process that had less time than its Pod allows.
func (s Stop) shortfall(report manager.Report) string {
	had := report.GracePeriod.Duration
	if had <= 0 || had+clockSlack >= s.Grace {
		return ""
	}
	return fmt.Sprintf(" lastcall had only %v of it: look for a preStop hook, a lower LASTCALL_GRACE_PERIOD or --grace-period, "+
		"or no permission to read its own Pod.", had)
}
