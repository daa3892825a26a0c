package podspec

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// candidates returns the container with that name or, if there is none, all
// that run until the Pod ends.
func candidates(pod *corev1.Pod, name string) []corev1.Container {
	if c := Container(pod, name); c != nil {
		return []corev1.Container{*c}
	}
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return !IsSidecar(&c) })
	return slices.Concat(pod.Spec.Containers, sidecars)
}

// agreed returns a setting of the reader's container. If that may be one of
// several containers and they differ, it returns the zero value.
func agreed[T comparable](pod *corev1.Pod, name string, setting func(corev1.Container) T) (value T) {
	var values []T
	for _, c := range candidates(pod, name) {
		values = append(values, setting(c))
	}
	if values = slices.Compact(values); len(values) == 1 {
		value = values[0]
	}
	return value
}

// MessagePath returns the container's terminationMessagePath, or "" if it is not known.
func MessagePath(pod *corev1.Pod, name string) string {
	return agreed(pod, name, func(c corev1.Container) string { return c.TerminationMessagePath })
}

// FallsBackToLogs reports whether the container is known to have the policy
// FallbackToLogsOnError.
func FallsBackToLogs(pod *corev1.Pod, name string) bool {
	return agreed(pod, name, func(c corev1.Container) bool {
		return c.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError
	})
}

// StopSignal returns the signal that stops the container, or "" if it is not
// known. One that the image sets shows only in the status.
func StopSignal(pod *corev1.Pod, name string) corev1.Signal {
	return agreed(pod, name, func(c corev1.Container) corev1.Signal {
		if c.Lifecycle != nil && c.Lifecycle.StopSignal != nil {
			return *c.Lifecycle.StopSignal
		}
		for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
			if status.Name == c.Name && status.StopSignal != nil {
				return *status.StopSignal
			}
		}
		return ""
	})
}
