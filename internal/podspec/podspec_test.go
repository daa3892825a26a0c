package podspec

import (
	"math"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func exec(argv ...string) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: argv}}
}

func TestEverySleepInACommandCounts(t *testing.T) {
	for script, want := range map[string]time.Duration{
		"sleep 30;":                  30 * s,
		"sleep 30&&server -s quit":   30 * s,
		"/bin/busybox sleep 1m 0.5":  60500 * ms,
		"sleep 5\r\nsleep\t'2s'\r\n": 7 * s,
		`A=b /bin/sleep "3" 2>&1`:    3 * s,
		"{ sleep 1; (sleep 2); }":    3 * s,

		// These may not run, or not one after the other.
		"server -s quit || sleep 30":            30 * s,
		"sleep 5 | sleep 3":                     8 * s,
		"if test -e /slow; then sleep 9; fi":    9 * s,
		"while pgrep server; do sleep 1; done":  s,
		"sleep 5" + strings.Repeat(" (", 1<<16): 5 * s,

		"sleep $WAIT; kill 1":                   0,
		"nosleep 5; sleepy 5":                   0,
		"sleep -1; sleep nan; sleep 5ms; sleep": 0,
		strings.Repeat("sleep infinity;", 100):  Forever,
	} {
		if got := commandSleep([]string{"sh", "-c", script}); got != want {
			t.Errorf("%.60q: got %v, want %v", script, got, want)
		}
	}
	if got := commandSleep([]string{"/bin/sleep", "5"}); got != 5*s {
		t.Errorf("with no shell: got %v", got)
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
