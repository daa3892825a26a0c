// Package podspec reads from a Pod's spec how long the kubelet will wait.
package podspec

import (
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// KubeletFloor is the least time that the kubelet leaves between SIGTERM and
// SIGKILL, whatever a preStop hook has used.
const KubeletFloor = 2 * time.Second

// Seconds converts an API field, and does not overflow on an absurd one.
func Seconds(n int64) time.Duration {
	return time.Duration(min(max(n, 0), math.MaxInt32)) * time.Second
}

// GracePeriod returns terminationGracePeriodSeconds, or its default.
func GracePeriod(spec *corev1.PodSpec) time.Duration {
	if spec.TerminationGracePeriodSeconds == nil {
		return Seconds(corev1.DefaultTerminationGracePeriodSeconds)
	}
	return Seconds(*spec.TerminationGracePeriodSeconds)
}

// Container returns the container or init container with that name, or nil.
func Container(pod *corev1.Pod, name string) *corev1.Container {
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if c.Name == name {
			return &c
		}
	}
	return nil
}

// IsSidecar reports whether an init container is a native sidecar, which gets
// SIGTERM only when the main containers have exited.
func IsSidecar(c *corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// PreStop returns a container's preStop hook, or nil.
func PreStop(c *corev1.Container) *corev1.LifecycleHandler {
	if c.Lifecycle == nil {
		return nil
	}
	return c.Lifecycle.PreStop
}
