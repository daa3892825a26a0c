package shell

import (
	"runtime"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-k8s/lastcall/internal/podspec"
)

const s = time.Second

func exec(argv ...string) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: argv}}
}

func TestPreStopSleep(t *testing.T) {
	for name, c := range map[string]struct {
		hook *corev1.LifecycleHandler
		want time.Duration
	}{
		"none":        {nil, 0},
		"action":      {&corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 4}}, 4 * time.Second},
		"command":     {exec("/bin/sleep", "5"), 5 * time.Second},
		"shell":       {exec("/bin/bash", "-c", " sleep 6s\n"), 6 * time.Second},
		"variable":    {exec("sh", "-c", "sleep $WAIT"), 0},
		"flags":       {exec("/bin/sh", "-ec", "sleep 7"), 7 * time.Second},
		"options":     {exec("/usr/bin/env", "bash", "--login", "-euo", "pipefail", "-c", "--", "sleep 8", "name"), 8 * time.Second},
		"busybox":     {exec("/bin/busybox", "sleep", "1m", "0.5"), 60500 * time.Millisecond},
		"script file": {exec("sh", "-e", "sleep 5"), 0},
		"no script":   {exec("sh", "-c"), 0},
		"not a shell": {exec("ssh", "-c", "sleep 5"), 0},
		"one word":    {exec("sleep 5"), 0},
		"empty":       {exec(), 0},
		"other":       {exec("nginx", "5"), 0},
		"HTTP":        {&corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{}}, 0},
	} {
		if got := PreStopSleep(&corev1.Container{Lifecycle: &corev1.Lifecycle{PreStop: c.hook}}); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestSleepInAScript(t *testing.T) {
	for script, want := range map[string]time.Duration{
		"sleep 30;":                  30 * s,
		"sleep 30 && server -s quit": 30 * s,
		"touch /tmp/draining; sleep 5\nsleep '2' # sleep 9":   7 * s,
		`A=b /bin/sleep "3" >/dev/null 2>&1 || true`:          3 * s,
		"server -s quit || sleep 30":                          0,
		"{ sleep 1; (sleep 2; exit; sleep 9); }; sleep 4":     7 * s,
		"exec 2>&1; exec sleep 5; sleep 9":                    5 * s,
		"sleep 5 | sleep 3":                                   5 * s,
		"sleep 30 & sleep 1":                                  s,
		"sleep 30 & sleep 1; wait $!":                         30 * s,
		"while pgrep server; do sleep 1; done":                0,
		"if test -e /slow; then sleep 9; fi; sleep 2":         2 * s,
		"pause() { sleep 9; }":                                0,
		`echo "sleep 30"; echo sleep 30`:                      0,
		"sleep 1${ZERO}; sleep $(cat /wait); sleep 2":         2 * s,
		"sleep -1; sleep nan; sleep 5ms; sleep":               0,
		"sleep 5; 'unclosed":                                  0,
		`sleep $LONG; sleep "${LONG}s"; sleep ${LONG:-1}`:     180 * s,
		"sleep ${#LONG}; sleep ${LONG%0}; sleep $FROM_SECRET": 0,
		"LONG=1; sleep $LONG":                                 0,
		"A=b; >file":                                          0,
		strings.Repeat("sleep infinity;", 100):                podspec.Forever,
		strings.Repeat("( ", MaxScript/2):                     0,
		"sleep 5" + strings.Repeat(";(a)", MaxBrackets):       5 * s,
		"sleep 5" + strings.Repeat(";(a)", MaxBrackets+1):     0,
		"sleep 5" + strings.Repeat(" ", MaxScript-7):          5 * s,
		"sleep 5" + strings.Repeat(" ", MaxScript):            0,
	} {
		env := []corev1.EnvVar{{Name: "LONG", Value: "60"}, {Name: "FROM_SECRET"}}
		if got := PreStopSleep(&corev1.Container{Env: env, Lifecycle: &corev1.Lifecycle{PreStop: exec("sh", "-c", script)}}); got != want {
			t.Errorf("%.60q: got %v, want %v", script, got, want)
		}
	}
}

// The parser calls itself for each level of a script, and any user of the cluster
// can send one to the watchdog.
func TestADeepScriptNeedsLittleStack(t *testing.T) {
	for _, shape := range []struct{ start, level string }{
		{"", "("}, {"", "( "}, {"", "{ "}, {"", "$("}, {"", "$(("}, {"", "$["}, {"", "${a:-"}, {"", "${a:"}, {"", "a|"}, {"", "if "},
		{"((", "a["}, {"((", "!"}, {"((", "a="}, {"((", "a?"}, {"((", "a**"}, {"[[ ", "! "}, {"[[ ", "( "}, {"", "let ("}, {"", "`let "},
	} {
		for _, levels := range []int{MaxBrackets/2 - 1, MaxBrackets - 2, (MaxScript - len(shape.start)) / len(shape.level)} {
			argv := []string{"sh", "-c", shape.start + strings.Repeat(shape.level, levels)}
			grown := make(chan int64)
			go func() {
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				execSleep(argv, nil)
				MainCommands(argv)
				runtime.ReadMemStats(&after)
				grown <- int64(after.StackInuse) - int64(before.StackInuse)
			}()
			if mib := <-grown >> 20; mib > 16 {
				t.Errorf("%q and %d times %q: the stack grew by %d MiB", shape.start, levels, shape.level, mib)
			}
			runtime.GC() // This frees the stack.
		}
	}
}
