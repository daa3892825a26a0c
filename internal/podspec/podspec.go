// Package podspec reads from a Pod's spec how long the kubelet will wait.
package podspec

import (
	"math"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-k8s/lastcall/internal/setting"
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

// PreStopSleep returns how long a container's preStop hook is known to sleep:
// a sleep action, or a command that is just "sleep N", bare or in "sh -c".
func PreStopSleep(c *corev1.Container) time.Duration {
	if c.Lifecycle == nil || c.Lifecycle.PreStop == nil {
		return 0
	}
	switch hook := c.Lifecycle.PreStop; {
	case hook.Sleep != nil:
		return Seconds(hook.Sleep.Seconds)
	case hook.Exec != nil:
		return commandSleep(hook.Exec.Command)
	}
	return 0
}

func commandSleep(argv []string) time.Duration {
	if len(argv) == 3 && strings.HasSuffix(argv[0], "sh") && argv[1] == "-c" {
		argv = strings.Fields(argv[2])
	}
	if len(argv) != 2 || path.Base(argv[0]) != "sleep" {
		return 0
	}
	d, _ := setting.Duration(argv[1]) // zero for what only a shell could read
	return d
}
