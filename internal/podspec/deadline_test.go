package podspec

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
)

const (
	s  = time.Second
	ms = time.Millisecond
)

// stop is one termination as it really happens, on the API server's clock.
type stop struct {
	main, init []corev1.Container
	container  string
	when       When
	deletion   *int64        // its grace period; the Pod's is 30 s
	deletedAt  time.Duration // after a whole second
	signal     time.Duration // after the deletion
	request    time.Duration // after the signal
	eachWay    time.Duration // to the API server, and back
}

// read returns what a node whose clock is ahead by skew sees of the stop.
func (st stop) read(skew time.Duration) Reading {
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: st.main, InitContainers: st.init}}
	deletedAt := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(st.deletedAt)
	if st.deletion != nil {
		pod.DeletionGracePeriodSeconds = st.deletion
		pod.DeletionTimestamp = &metav1.Time{Time: deletedAt.Add(Seconds(*st.deletion)).Truncate(s)}
	}
	signal := deletedAt.Add(st.signal)
	request := signal.Add(st.request)
	return Reading{
		Pod: pod, Container: st.container, When: st.when, Date: request.Add(st.eachWay).Truncate(s),
		Signal: signal.Add(skew), Request: request.Add(skew), Reply: request.Add(2*st.eachWay + skew),
	}
}

func withHook(hook *corev1.LifecycleHandler) corev1.Container {
	return corev1.Container{Name: "hooked", Lifecycle: &corev1.Lifecycle{PreStop: hook}}
}

var httpHook = withHook(&corev1.LifecycleHandler{HTTPGet: &corev1.HTTPGetAction{}})

func TestTimeLeft(t *testing.T) {
	type cs = []corev1.Container
	var (
		always  = new(corev1.ContainerRestartPolicyAlways)
		plain   = corev1.Container{Name: "plain"}
		action  = withHook(&corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 4}})
		command = withHook(exec("sh", "-c", "sleep 5;"))
		sidecar = corev1.Container{Name: "sidecar", RestartPolicy: always}
		probed  = corev1.Container{Name: "probed", LivenessProbe: &corev1.Probe{TerminationGracePeriodSeconds: new(int64(9))}}
		slow    = corev1.Container{Name: "slow", StartupProbe: &corev1.Probe{TerminationGracePeriodSeconds: new(int64(90))}}
		both    = corev1.Container{Name: "both", StartupProbe: probed.LivenessProbe, Lifecycle: command.Lifecycle}
	)
	deleted := func(grace int64, signal time.Duration, st stop) stop {
		st.when, st.deletion, st.signal = AtSignal, &grace, signal
		return st
	}
	for name, tc := range map[string]struct {
		stop stop
		want Deadline
	}{
		"no hook, and a slow kubelet": {deleted(30, 3*s, stop{main: cs{plain}}), Deadline{Left: 30 * s}},
		"a shorter deletion":          {deleted(3, s, stop{main: cs{plain}}), Deadline{Left: 3 * s}},
		"a longer deletion":           {deleted(90, s, stop{main: cs{plain}}), Deadline{Left: 90 * s}},
		"a forced deletion":           {deleted(0, 0, stop{main: cs{plain}}), Deadline{Left: 2 * s}},
		"a deletion ignores probes":   {deleted(30, 0, stop{main: cs{probed}}), Deadline{Left: 30 * s}},
		"a sleep action":              {deleted(30, 6*s, stop{main: cs{action}}), Deadline{Left: 26 * s, Passed: 4 * s}},
		"a sleep action cut short":    {deleted(3, 3*s, stop{main: cs{action}}), Deadline{Left: 2 * s, Passed: 3 * s}},
		"a sleep command that ran":    {deleted(30, 5200*ms, stop{main: cs{command}}), Deadline{Left: 24 * s, Passed: 4 * s}},
		"a sleep command that failed": {deleted(30, 200*ms, stop{main: cs{command}}), Deadline{Left: 29 * s}},
		"an HTTP hook":                {deleted(30, 20*s, stop{main: cs{httpHook}}), Deadline{Left: 9 * s, Passed: 19 * s}},
		"one that used it all":        {deleted(30, 30*s, stop{main: cs{httpHook}}), Deadline{Left: 2 * s, Passed: 29 * s}},
		"a late request":              {deleted(30, 20*s, stop{main: cs{httpHook}, request: 3 * s}), Deadline{Left: 9 * s, Passed: 19 * s}},
		"whole seconds":               {deleted(30, 20500*ms, stop{main: cs{httpHook}, request: ms}), Deadline{Left: 10 * s, Passed: 18999 * ms}},
		"a slow reply":                {deleted(30, 20*s, stop{main: cs{httpHook}, eachWay: s}), Deadline{Left: 8 * s, Passed: 18 * s}},

		"a sidecar":                 {deleted(30, 8*s, stop{main: cs{plain}, init: cs{sidecar}, container: "sidecar"}), Deadline{Left: 21 * s, Passed: 7 * s}},
		"beside a sidecar":          {deleted(30, s, stop{main: cs{plain}, init: cs{sidecar}, container: "plain"}), Deadline{Left: 30 * s}},
		"perhaps a sidecar":         {deleted(30, s, stop{main: cs{plain}, init: cs{sidecar}}), Deadline{Left: 28 * s}},
		"perhaps with a hook":       {deleted(30, s, stop{main: cs{plain, httpHook}, container: "typo"}), Deadline{Left: 28 * s}},
		"perhaps with a sleep":      {deleted(30, s, stop{main: cs{plain, action}}), Deadline{Left: 26 * s}},
		"after an init container":   {deleted(30, s, stop{main: cs{plain}, init: cs{httpHook}}), Deadline{Left: 30 * s}},
		"a main container's policy": {deleted(30, s, stop{main: cs{sidecar}}), Deadline{Left: 30 * s}},

		"no deletion":            {stop{when: AtSignal, main: cs{plain}}, Deadline{Left: 30 * s}},
		"a probe's grace":        {stop{when: AtSignal, main: cs{plain, probed}}, Deadline{Left: 9 * s}},
		"a probe's longer grace": {stop{when: AtSignal, main: cs{slow}}, Deadline{Left: 30 * s}},
		"another's probe":        {stop{when: AtSignal, main: cs{plain, probed}, container: "plain"}, Deadline{Left: 30 * s}},
		"a probe and a command":  {stop{when: AtSignal, main: cs{both}}, Deadline{Left: 4 * s}},

		"at start, a sleep action":      {stop{when: AtStart, main: cs{action}}, Deadline{Left: 26 * s, Passed: 4 * s}},
		"at start, what may not happen": {stop{when: AtStart, main: cs{both}}, Deadline{Left: 30 * s}},
		"no answer at the signal":       {stop{when: Stale, main: cs{both}}, Deadline{Left: 25 * s}},
		"no containers":                 {stop{when: AtStart}, Deadline{Left: 30 * s}},
	} {
		for _, skew := range []time.Duration{0, time.Minute, -time.Minute} {
			if got := TimeLeft(tc.stop.read(skew)); got != tc.want {
				t.Errorf("%s, with the node's clock ahead by %v: got %+v, want %+v", name, skew, got, tc.want)
			}
		}
	}
}

func TestNodeClockStandsInForAMissingDate(t *testing.T) {
	st := stop{main: []corev1.Container{httpHook}, when: AtSignal, deletion: new(int64(30)), signal: 20 * s}
	for skew, want := range map[time.Duration]time.Duration{0: 9 * s, time.Minute: 2 * s, -time.Minute: 30 * s} {
		reading := st.read(skew)
		reading.Date = time.Time{}
		if got := TimeLeft(reading).Left; got != want {
			t.Errorf("with the node's clock ahead by %v: got %v, want %v", skew, got, want)
		}
	}
}

func TestEstimateIsSafeAndClose(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		upTo := func(limit time.Duration, label string) time.Duration {
			return time.Duration(rapid.Int64Range(0, limit.Milliseconds()).Draw(t, label)) * ms
		}
		st := stop{
			main: []corev1.Container{httpHook}, when: AtSignal, deletion: new(int64(30)),
			deletedAt: upTo(s, "deletedAt"), signal: upTo(30*s, "signal"), request: upTo(s, "request"), eachWay: upTo(s, "eachWay"),
		}
		got, left := TimeLeft(st.read(upTo(2*time.Hour, "skew")-time.Hour)), max(30*s-st.signal.Truncate(s), KubeletFloor)
		if got.Left > left || got.Left < left-3*s || got.Passed > st.signal {
			t.Errorf("got %+v, but %v has passed and %v is left", got, st.signal, left)
		}
	})
}
