//go:build e2e

package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/manager"
)

const hangingHook = "stuck-upload"

// stopCase is one way in which the kubelet stops the fixture.
type stopCase struct {
	name        string
	change      func(*corev1.PodSpec)
	deleteFlags []string
	notDeleted  bool
	// least and most limit the time from the return of Start to SIGKILL.
	least, most time.Duration
}

func stopCases() []stopCase {
	const ms = time.Millisecond
	get := func(path string) *corev1.HTTPGetAction {
		return &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(fixturePort)}
	}
	return []stopCase{
		{name: "grace-10", least: 300 * ms, most: 1200 * ms},
		{name: "delete-grace-3", least: 300 * ms, most: 1200 * ms, deleteFlags: []string{"--grace-period=3"}},
		{name: "sleep-action", least: 300 * ms, most: 1200 * ms, change: func(spec *corev1.PodSpec) {
			spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 4}}}
		}},
		{name: "http-hook", least: ms, most: 5000 * ms, change: func(spec *corev1.PodSpec) {
			spec.TerminationGracePeriodSeconds = new(int64(15))
			spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{HTTPGet: get("/healthz/slow")}}
		}},
		{name: "sidecar", least: ms, most: 5000 * ms, change: func(spec *corev1.PodSpec) {
			spec.TerminationGracePeriodSeconds = new(int64(15))
			spec.InitContainers = spec.Containers
			spec.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			spec.Containers = []corev1.Container{{Name: "main", Image: fixtureImage, ImagePullPolicy: corev1.PullNever, Args: []string{"slow", "4.5s"}}}
		}},
		{name: "liveness", least: ms, most: 4000 * ms, notDeleted: true, change: func(spec *corev1.PodSpec) {
			// The kubelet uses the probe's grace period only if it will restart the container.
			spec.TerminationGracePeriodSeconds, spec.RestartPolicy = new(int64(600)), corev1.RestartPolicyAlways
			spec.Containers[0].LivenessProbe = &corev1.Probe{
				ProbeHandler:        corev1.ProbeHandler{HTTPGet: get("/missing")},
				InitialDelaySeconds: 10, PeriodSeconds: 1, FailureThreshold: 1, TerminationGracePeriodSeconds: new(int64(4)),
			}
		}},
	}
}

// stop runs the fixture in one of its modes, stops it, and returns how it ended.
func (tc stopCase) stop(t *testing.T, pods *recorder, namespace, mode string) *corev1.ContainerStateTerminated {
	t.Helper()
	pod := fixturePod(namespace, tc.name+"-"+mode, mode, hangingHook)
	if tc.change != nil {
		tc.change(&pod.Spec)
	}
	if tc.notDeleted {
		_, err := kube.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{})
		expect.NoError(t, err)
		// This waits until the Pod is gone, or the next test's watchdog would report its kill.
		defer run(t, "kubectl", "-n", namespace, "delete", "pod", pod.Name, "--grace-period=1")
	} else {
		startPod(t, pod)
		run(t, "kubectl", append([]string{"-n", namespace, "delete", "pod", pod.Name, "--wait=false"}, tc.deleteFlags...)...)
	}
	return pods.awaitEnd(t, pod.Name)
}

// Each case runs twice. The first Pod exits as a program would. The second stays
// after Start has returned, and so measures when the kubelet really kills.
func TestHangingHookExitsBeforeSIGKILL(t *testing.T) {
	namespace, _ := newNamespace(t)
	run(t, "kubectl", "-n", namespace, "create", "role", "own-pod", "--verb=get", "--resource=pods")
	run(t, "kubectl", "-n", namespace, "create", "rolebinding", "own-pod", "--role=own-pod", "--serviceaccount="+namespace+":default")
	pods := record(t, namespace)

	for _, tc := range stopCases() {
		t.Run(tc.name, func(t *testing.T) {
			end := tc.stop(t, pods, namespace, "hang")
			report := reportOf(t, end)
			if end.ExitCode != 1 {
				t.Errorf("exit code %d, want the program's own 1", end.ExitCode)
			}
			if report.Outcome != manager.OutcomeOverran || !slices.ContainsFunc(report.Participants, func(p manager.ParticipantReport) bool {
				return p.Name == hangingHook && p.Kind == "hook" && p.Outcome == manager.OutcomeOverran
			}) {
				t.Errorf("the termination message does not blame %s: %s", hangingHook, end.Message)
			}
			if report.Duration.Duration < report.Ceiling.Duration-10*time.Millisecond {
				t.Errorf("the hook did not run until the ceiling: %s", end.Message)
			}

			killed := tc.stop(t, pods, namespace, "linger")
			margin, err := time.ParseDuration(killed.Message)
			if err != nil || killed.ExitCode != 137 || margin < tc.least || margin > tc.most {
				t.Errorf("exit code %d, %s after Start returned; want SIGKILL after %v to %v", killed.ExitCode, killed.Message, tc.least, tc.most)
			}
			t.Logf("ceiling %v, exit after %v, margin to SIGKILL %v", report.Ceiling.Duration, report.Duration.Duration, margin)
		})
	}
}

func TestPreStopSleepWithNoShellFailsNoAdmission(t *testing.T) {
	_, source := newNamespace(t)
	op := deploy(t, "test/e2e/testdata/noshell", managerImage, nil)
	awaitWebhook(t, source)

	admissions := restartUnderLoad(t, op, source)
	if len(admissions.Failures) > 0 {
		t.Errorf("the first admission failed at %v", admissions.Failures[0])
	}
	checkStops(t, op)
	events, err := kube.CoreV1().Events(operatorNamespace).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=FailedPreStopHook"})
	expect.NoError(t, err)
	if len(events.Items) == 0 {
		t.Error("no preStop hook failed, so this is not the stated case")
	}
}
