package podspec

import (
	"math"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestPreStopSleep(t *testing.T) {
	exec := func(argv ...string) *corev1.LifecycleHandler {
		return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: argv}}
	}
	for name, c := range map[string]struct {
		hook *corev1.LifecycleHandler
		want time.Duration
	}{
		"none":     {nil, 0},
		"action":   {&corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 4}}, 4 * time.Second},
		"command":  {exec("/bin/sleep", "5"), 5 * time.Second},
		"shell":    {exec("/bin/bash", "-c", " sleep 6s\n"), 6 * time.Second},
		"variable": {exec("sh", "-c", "sleep $WAIT"), 0},
		"other":    {exec("nginx", "5"), 0},
		"HTTP":     {&corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{}}, 0},
	} {
		if got := PreStopSleep(&corev1.Container{Lifecycle: &corev1.Lifecycle{PreStop: c.hook}}); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestGracePeriod(t *testing.T) {
	if got := GracePeriod(&corev1.PodSpec{}); got != 30*time.Second {
		t.Errorf("default: got %v", got)
	}
	if got := GracePeriod(&corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(math.MaxInt64))}); got < time.Hour {
		t.Errorf("a huge value overflowed to %v", got)
	}
}
