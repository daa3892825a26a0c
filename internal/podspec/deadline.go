package podspec

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// When says when a Pod was read.
type When int

const (
	// AtStart means that the signal has not come yet.
	AtStart When = iota
	// AtSignal means that the Pod was read after the signal, so it shows
	// whether it is being deleted.
	AtSignal
	// Stale means that the signal has come, but the Pod is the one read at start.
	Stale
)

// Reading is a Pod as one of its containers has read it.
type Reading struct {
	Pod *corev1.Pod
	// Container is the reader's name. It may be empty or wrong.
	Container string
	When      When

	// The rest matters only [AtSignal].

	// Signal, Request and Reply are times on the node's clock.
	Signal, Request, Reply time.Time
	// Date is the reply's Date header: the API server's clock, in whole seconds.
	// If it is zero, the node's clock has to stand in for it.
	Date time.Time
}

// Deadline is what a container has at the signal.
type Deadline struct {
	// Left is the time from SIGTERM to SIGKILL.
	Left time.Duration
	// Passed is the part of the termination that is known to lie before SIGTERM.
	Passed time.Duration
}

// TimeLeft works out a container's deadline.
//
// The kubelet does not kill at deletionTimestamp. It takes from the grace period
// the time that the container spent in its preStop hook or, as a native sidecar,
// waiting for its turn, and counts the rest from SIGTERM. Where the spec says how
// long that was, no clock is needed. Elsewhere the API server's clock limits it.
//
// A shutdown can only be shortened once it has begun. So [AtStart] the result
// leaves out whatever the reading at the signal may show to be untrue.
func TimeLeft(r Reading) Deadline {
	if r.When == AtSignal && restartsAllContainers(r.Pod) {
		return Deadline{Left: KubeletFloor}
	}
	grace := GracePeriod(&r.Pod.Spec)
	var (
		sleepActions, sleeps []time.Duration
		probeGrace           = grace
		specTellsWait        = true
	)
	for _, c := range candidates(r.Pod, r.Container) {
		hook := PreStop(&c)
		action, command := hookSleep(hook)
		sleepActions, sleeps = append(sleepActions, action), append(sleeps, action+command)
		probeGrace = min(probeGrace, ownGrace(c.LivenessProbe), ownGrace(c.StartupProbe))
		specTellsWait = specTellsWait && !isSidecarOf(r.Pod, c.Name) && (hook == nil || hook.Sleep != nil)
	}
	if len(sleeps) == 0 {
		return Deadline{Left: max(grace, KubeletFloor)}
	}

	// Only a sleep action is sure to have slept. A command may have failed at once.
	passed := slices.Min(sleepActions)
	var spent time.Duration
	deleted := r.Pod.DeletionTimestamp != nil
	if seconds := r.Pod.DeletionGracePeriodSeconds; r.When == AtSignal && deleted && seconds != nil {
		grace = Seconds(*seconds)
	}
	switch {
	case r.When == Stale:
		spent = slices.Max(sleeps)
	case r.When == AtSignal && !deleted:
		grace, spent = probeGrace, slices.Max(sleeps)
	case specTellsWait:
		spent = slices.Max(sleepActions)
	case r.When == AtStart:
		spent = passed
	default:
		least, most := r.sinceDeletion(grace)
		passed = max(passed, least)
		spent = max(passed, most).Truncate(time.Second) // The kubelet takes off only whole seconds.
	}
	return Deadline{Left: max(grace-spent, KubeletFloor), Passed: min(passed, grace).Truncate(time.Millisecond)}
}

// restartsAllContainers reports whether the kubelet is restarting the Pod in
// place, which it does with a grace period of 0.
func restartsAllContainers(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.AllContainersRestarting && c.Status == corev1.ConditionTrue
	})
}

// sinceDeletion limits the time from the deletion to the signal. It compares
// each clock only with itself. Both of the API server's times are rounded down
// to a second, and it wrote Date between the request and the reply.
func (r Reading) sinceDeletion(grace time.Duration) (least, most time.Duration) {
	date := r.Date
	if date.IsZero() {
		date = r.Reply
	}
	untilDate := date.Sub(r.Pod.DeletionTimestamp.Add(-grace))
	return untilDate - time.Second - r.Reply.Sub(r.Signal), untilDate + time.Second - r.Request.Sub(r.Signal)
}

// ownGrace returns the grace period that applies when a probe fails, if the
// probe has one.
func ownGrace(probe *corev1.Probe) time.Duration {
	if probe == nil || probe.TerminationGracePeriodSeconds == nil {
		return Forever
	}
	return Seconds(*probe.TerminationGracePeriodSeconds)
}

// isSidecarOf looks among the init containers, because a main container can have
// a restart policy too.
func isSidecarOf(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == name && IsSidecar(&c) })
}
