package manager_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/manager"
)

// enterPod sets the variables of a Pod, and returns the path of its termination log.
func enterPod(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "termination-log")
	t.Setenv("KUBERNETES_SERVICE_HOST", "cluster.invalid")
	t.Setenv("POD_NAME", "operator")
	t.Setenv("POD_NAMESPACE", "system")
	t.Setenv("LASTCALL_TERMINATION_LOG", path)
	return path
}

// newPod returns a Pod with a container for each preStop sleep, named a, b and so on.
func newPod(grace int64, sleeps ...int64) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "operator"}, Spec: corev1.PodSpec{TerminationGracePeriodSeconds: &grace}}
	for i, sleep := range sleeps {
		c := corev1.Container{Name: string(rune('a' + i)), Image: "operator"}
		if sleep > 0 {
			c.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: sleep}}}
		}
		pod.Spec.Containers = append(pod.Spec.Containers, c)
	}
	return pod
}

// podAPI is an API server with one Pod.
type podAPI struct{ answer atomic.Pointer[roundTripper] }

func (a *podAPI) set(answer roundTripper) { a.answer.Store(&answer) }

func (a *podAPI) roundTrip(r *http.Request) (*http.Response, error) { return (*a.answer.Load())(r) }

func answers(status int, pod *corev1.Pod) roundTripper {
	return func(*http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
		w.WriteHeader(status)
		err := json.NewEncoder(w).Encode(pod)
		return w.Result(), err
	}
}

func serves(pod *corev1.Pod) roundTripper { return answers(http.StatusOK, pod) }

// deleted returns the Pod as it is after a deletion that began a while ago.
func deleted(pod *corev1.Pod, grace int64, ago time.Duration) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.DeletionGracePeriodSeconds = &grace
	pod.DeletionTimestamp = &metav1.Time{Time: time.Now().Add(time.Duration(grace)*time.Second - ago)}
	return pod
}

// withCommand returns a Pod whose one container has a preStop script.
func withCommand(grace int64, script string) *corev1.Pod {
	pod := newPod(grace, 0)
	pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{
		Exec: &corev1.ExecAction{Command: []string{"sh", "-c", script}},
	}}
	return pod
}

// skewed answers as an API server whose clock is ahead of the node's, for a
// deletion that began a while ago.
func skewed(pod *corev1.Pod, ahead, ago time.Duration) roundTripper {
	pod = deleted(pod, *pod.Spec.TerminationGracePeriodSeconds, ago-ahead)
	return func(r *http.Request) (*http.Response, error) {
		resp, err := serves(pod)(r)
		resp.Header.Set("Date", time.Now().Add(ahead).UTC().Format(http.TimeFormat))
		return resp, err
	}
}

// restarting answers with a Pod that has the condition AllContainersRestarting.
func restarting(status corev1.ConditionStatus) func(*corev1.Pod) roundTripper {
	return func(pod *corev1.Pod) roundTripper {
		pod = pod.DeepCopy()
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.AllContainersRestarting, Status: status}}
		return serves(pod)
	}
}

func podRig(t *testing.T, answer roundTripper, shutdown manager.Options) (*rig, *podAPI) {
	api := &podAPI{}
	api.set(answer)
	return newRigWith(t, api.roundTrip, ctrl.Options{}, shutdown).add(hook("stuck", hangs(t))), api
}

func (r *rig) overrunsAt(want time.Duration) {
	r.t.Helper()
	if err := r.exitsAfter(want); !errors.Is(err, flush.ErrCeilingExceeded) || r.Report().Ceiling.Duration != want {
		r.t.Errorf("Start returned %v, and reported %+v", err, r.Report())
	}
}

func TestCeilingAtStart(t *testing.T) {
	for name, tc := range map[string]struct {
		pod                 *corev1.Pod
		container, variable string
		option              time.Duration
		source              string
		ceiling, delay      time.Duration
	}{
		"the Pod's":              {pod: newPod(30, 0), source: "pod", ceiling: 29 * time.Second, delay: 5 * time.Second},
		"less its preStop":       {pod: newPod(30, 4), source: "pod", ceiling: 25 * time.Second, delay: time.Second},
		"the kubelet's floor":    {pod: newPod(10, 10), source: "pod", ceiling: 1500 * time.Millisecond},
		"the longest preStop":    {pod: newPod(30, 2, 9), source: "pod", ceiling: 20 * time.Second, delay: 3 * time.Second},
		"the named container's":  {pod: newPod(30, 2, 9), container: "a", source: "pod", ceiling: 27 * time.Second, delay: 3 * time.Second},
		"a smaller variable":     {pod: newPod(30, 0), variable: "20\n", source: "LASTCALL_GRACE_PERIOD", ceiling: 19 * time.Second, delay: 5 * time.Second},
		"a smaller option":       {pod: newPod(30, 0), variable: "20s", option: 5 * time.Second, source: "option", ceiling: 4 * time.Second, delay: 2 * time.Second},
		"not a longer of either": {pod: newPod(15, 0), variable: "60", option: time.Hour, source: "pod", ceiling: 14 * time.Second, delay: 5 * time.Second},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			enterPod(t)
			t.Setenv("CONTAINER_NAME", tc.container)
			t.Setenv("LASTCALL_GRACE_PERIOD", tc.variable)
			r, _ := podRig(t, serves(tc.pod), manager.Options{GracePeriod: tc.option})
			r.addServer(http.NotFound)
			r.start().logsOnce("Shutdown limits", `"source"="`+tc.source+`"`,
				`"ceiling"="`+tc.ceiling.String()+`"`, `"drainDelay"="`+tc.delay.String()+`"`)
			r.signal().overrunsAt(tc.ceiling)
		})
	}
}

func TestCeilingAtTheSignal(t *testing.T) {
	const s, ms = time.Second, time.Millisecond
	plain, hooked, probed, successor := newPod(30, 0), withCommand(30, "sleep 10;"), newPod(600, 0), newPod(30, 0)
	probed.Spec.Containers[0].LivenessProbe = &corev1.Probe{TerminationGracePeriodSeconds: new(int64(4))}
	successor.UID = "another"
	// An answer is made on the fake clock.
	type answer = func(*corev1.Pod) roundTripper
	deletion := func(grace int64, ago time.Duration) answer {
		return func(pod *corev1.Pod) roundTripper { return serves(deleted(pod, grace, ago)) }
	}
	onClock := func(ahead, ago time.Duration) answer {
		return func(pod *corev1.Pod) roundTripper { return skewed(pod, ahead, ago) }
	}
	always := func(r roundTripper) answer { return func(*corev1.Pod) roundTripper { return r } }
	for name, tc := range map[string]struct {
		pod    *corev1.Pod
		answer answer
		want   time.Duration
	}{
		"a plain deletion":            {plain, deletion(30, 0), 29 * s},
		"a kubelet that is slow":      {plain, deletion(30, 3*s), 29 * s},
		"a shorter grace period":      {plain, deletion(3, 0), 2250 * ms},
		"a longer one":                {plain, deletion(300, 0), 29 * s},
		"a preStop hook of 20 s":      {hooked, deletion(30, 20*s), 8 * s},
		"one that used it all":        {hooked, deletion(30, time.Minute), 1500 * ms},
		"one that failed at once":     {hooked, deletion(30, 0), 28 * s},
		"a clock that is behind":      {hooked, onClock(time.Minute, 20*s), 8 * s},
		"a clock that is ahead":       {hooked, onClock(-time.Minute, 20*s), 8 * s},
		"a failed probe":              {probed, serves, 3 * s},
		"a deletion despite a probe":  {probed, deletion(600, 0), 599 * s},
		"a forced deletion":           {plain, always(answers(http.StatusNotFound, nil)), 1500 * ms},
		"one that ends the token":     {plain, always(answers(http.StatusUnauthorized, nil)), 1500 * ms},
		"all containers restart":      {plain, restarting(corev1.ConditionTrue), 1500 * ms},
		"a successor of that name":    {plain, always(serves(successor)), 1500 * ms},
		"an API server that hangs":    {plain, always(hangingAPI), 29 * s},
		"one that hangs after a hook": {hooked, always(hangingAPI), 19 * s},
		"a permission that was taken": {plain, always(answers(http.StatusForbidden, nil)), 29 * s},
		"the same after a hook":       {hooked, always(answers(http.StatusForbidden, nil)), 19 * s},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			enterPod(t)
			r, api := podRig(t, serves(tc.pod), manager.Options{})
			ran := newMoment()
			r.add(hook("prompt", ran.mark)).start()
			api.set(tc.answer(tc.pod))
			if r.signal(); !happened(ran) {
				t.Error("the hook waited for the Pod")
			}
			r.overrunsAt(tc.want)
		})
	}
}

func TestSleepCommandShortensTheDelayOnlyIfItRan(t *testing.T) {
	for slept, delay := range map[time.Duration]time.Duration{0: 5 * time.Second, 5 * time.Second: time.Second} {
		onFakeClock(t, slept.String(), func(t *testing.T) {
			enterPod(t)
			pod := deleted(withCommand(30, "sleep 5"), 30, slept)
			r := newRigWith(t, serves(pod), ctrl.Options{}, manager.Options{})
			r.addServer(http.NotFound)
			r.start().signal().exitsCleanlyAfter(delay)
		})
	}
}

func TestRestartOfAllContainersThatIsOverDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		enterPod(t)
		pod := newPod(30, 0)
		r, api := podRig(t, restarting(corev1.ConditionTrue)(pod), manager.Options{})
		r.start()
		api.set(restarting(corev1.ConditionFalse)(pod))
		r.signal().overrunsAt(29 * time.Second)
	})
}

func TestStopSignalThatStartsNoShutdownIsNamedAtStart(t *testing.T) {
	inSpec := func(signal corev1.Signal, sleeps ...int64) *corev1.Pod {
		pod := newPod(30, sleeps...)
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{StopSignal: &signal}
		return pod
	}
	inImage := newPod(30, 0)
	inImage.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "a", StopSignal: new(corev1.SIGQUIT)}}
	for name, tc := range map[string]struct {
		pod       *corev1.Pod
		container string
		warnings  int
	}{
		"none":              {newPod(30, 0), "", 0},
		"SIGTERM":           {inSpec(corev1.SIGTERM, 0), "", 0},
		"SIGINT":            {inSpec(corev1.SIGINT, 0), "", 0},
		"SIGUSR1":           {inSpec(corev1.SIGUSR1, 0), "", 1},
		"the image's":       {inImage, "", 1},
		"ours, of two":      {inSpec(corev1.SIGQUIT, 0, 0), "a", 1},
		"another's":         {inSpec(corev1.SIGQUIT, 0, 0), "b", 0},
		"perhaps another's": {inSpec(corev1.SIGQUIT, 0, 0), "", 0},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			enterPod(t)
			t.Setenv("CONTAINER_NAME", tc.container)
			r := newRigWith(t, serves(tc.pod), ctrl.Options{}, manager.Options{}).start()
			expect.Equal(t, "warnings", len(r.log.Lines("stop signal does not start the shutdown")), tc.warnings)
		})
	}
}

func TestHintNamesWhatIsMissing(t *testing.T) {
	for name, tc := range map[string]struct {
		podName, want, not string
		status             int
	}{
		"hostNetwork":   {"", "set POD_NAME", "allow get", http.StatusNotFound},
		"a wrong name":  {"typo", "check POD_NAME", "allow get", http.StatusNotFound},
		"no permission": {"operator", "allow get on pods", "POD_NAME", http.StatusForbidden},
		"perhaps both":  {"", "allow get on pods in this namespace, and set POD_NAME", "check", http.StatusForbidden},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			enterPod(t)
			t.Setenv("POD_NAME", tc.podName)
			r := newRigWith(t, answers(tc.status, nil), ctrl.Options{}, manager.Options{}).start()
			r.logsOnce("Cannot read the grace period from the Pod", tc.want)
			expect.Equal(t, "misleading hints", len(r.log.Lines("Cannot read", tc.not)), 0)
		})
	}
}

func TestPodThatCannotBeRead(t *testing.T) {
	for name, answer := range map[string]roundTripper{
		"no permission": answers(http.StatusForbidden, nil),
		"a bad token":   answers(http.StatusUnauthorized, nil),
		"no such Pod":   answers(http.StatusNotFound, nil),
		"no answer":     hangingAPI,
	} {
		onFakeClock(t, name, func(t *testing.T) {
			enterPod(t)
			r, _ := podRig(t, answer, manager.Options{})
			if r.start(); !happened(r.Elected()) {
				t.Error("the start waited for the Pod")
			}
			time.Sleep(time.Hour)
			r.signal().overrunsAt(ceiling)
			r.logsOnce("Cannot read the grace period from the Pod")
			r.logsOnce("Shutdown limits", `"source"="default"`)
		})
	}
}

func TestPermissionThatComesLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		enterPod(t)
		r, api := podRig(t, answers(http.StatusForbidden, nil), manager.Options{})
		r.start()
		time.Sleep(10 * time.Second)
		api.set(serves(newPod(30, 0)))
		time.Sleep(time.Minute)
		r.signal().overrunsAt(29 * time.Second)
	})
}

func TestReportGoesToTheContainersOwnPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod := newPod(30, 0, 0)
		pod.Spec.Containers[1].TerminationMessagePath = enterPod(t)
		t.Setenv("LASTCALL_TERMINATION_LOG", "")
		t.Setenv("CONTAINER_NAME", "b")
		newRigWith(t, serves(pod), ctrl.Options{}, manager.Options{}).start().signal().exitsCleanlyAfter(0)
		_, err := os.Stat(pod.Spec.Containers[1].TerminationMessagePath)
		expect.NoError(t, err)
	})
}

func TestReportFitsAPodOfManyContainers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, pod := enterPod(t), newPod(30, 0, 0, 0, 0, 0)
		pod.Spec.InitContainers = make([]corev1.Container, 2)
		api := &podAPI{}
		api.set(serves(pod))
		r := newRigWith(t, api.roundTrip, ctrl.Options{}, manager.Options{})
		for i := range 60 {
			r.add(hook("cleanup-"+strconv.Itoa(i), takes(time.Second)))
		}
		r.start()
		debugged := pod.DeepCopy()
		debugged.Spec.EphemeralContainers = make([]corev1.EphemeralContainer, 1)
		api.set(serves(debugged))
		r.signal().exitsCleanlyAfter(time.Second)

		const kubeletKeeps = 12 * 1024 / 8
		if message := expect.Must(os.ReadFile(path)); len(message) > kubeletKeeps || !json.Valid(message) {
			t.Errorf("the report has %d bytes: %s", len(message), message)
		}
	})
}

func TestFailureLeavesTheFileEmptyIfThePodFallsBackToLogs(t *testing.T) {
	const file, fallback = corev1.TerminationMessageReadFile, corev1.TerminationMessageFallbackToLogsOnError
	for name, tc := range map[string]struct {
		policy, sidecars corev1.TerminationMessagePolicy
		container        string
		err              error
		wantEmpty        bool
	}{
		"a failure":                {fallback, fallback, "", errBroken, true},
		"beside another policy":    {fallback, file, "a", errBroken, true},
		"a clean stop":             {fallback, fallback, "", nil, false},
		"the default policy":       {file, fallback, "a", errBroken, false},
		"perhaps another's policy": {file, fallback, "", errBroken, false},
	} {
		onFakeClock(t, name, func(t *testing.T) {
			path, pod := enterPod(t), newPod(30, 0, 0)
			t.Setenv("CONTAINER_NAME", tc.container)
			pod.Spec.Containers[0].TerminationMessagePolicy, pod.Spec.Containers[1].TerminationMessagePolicy = tc.policy, tc.sidecars
			r := newRigWith(t, serves(pod), ctrl.Options{}, manager.Options{})
			<-r.add(worker{"fragile", false, returnsAtSignal(tc.err)}).start().signal().done
			expect.Equal(t, "the file is empty", len(expect.Must(os.ReadFile(path))) == 0, tc.wantEmpty)
		})
	}
}
