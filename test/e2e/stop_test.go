//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-k8s/lastcall/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/manager"
)

func TestHangingHookExitsBeforeSIGKILL(t *testing.T) {
	const hook = "stuck-upload"
	namespace, _ := newNamespace(t)
	run(t, "kubectl", "-n", namespace, "create", "role", "own-pod", "--verb=get", "--resource=pods")
	run(t, "kubectl", "-n", namespace, "create", "rolebinding", "own-pod", "--role=own-pod", "--serviceaccount="+namespace+":default")
	pods := record(t, namespace)

	for _, tc := range []struct {
		name        string
		preStop     int64
		deleteFlags []string
		sigkill     time.Duration // after SIGTERM
	}{
		{name: "grace-10", sigkill: 10 * time.Second},
		{name: "prestop-4", preStop: 4, sigkill: 6 * time.Second},
		{name: "delete-grace-3", deleteFlags: []string{"--grace-period=3"}, sigkill: 3 * time.Second},
	} {
		t.Run(tc.name, func(t *testing.T) {
			pod := fixturePod(namespace, tc.name, "hang", hook)
			if tc.preStop > 0 {
				pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: tc.preStop}}}
			}
			startPod(t, pod)
			run(t, "kubectl", append([]string{"-n", namespace, "delete", "pod", tc.name}, tc.deleteFlags...)...)

			end := pods.awaitEnd(t, tc.name)
			report := reportOf(t, end)
			t.Logf("exit code %d after %v; ceiling %v, SIGKILL at %v", end.ExitCode, report.Duration.Duration, report.Ceiling.Duration, tc.sigkill)
			if end.ExitCode != 1 {
				t.Errorf("exit code %d, want the program's own 1", end.ExitCode)
			}
			if report.Outcome != manager.OutcomeOverran || !slices.ContainsFunc(report.Participants, func(p manager.ParticipantReport) bool {
				return p.Name == hook && p.Kind == "hook" && p.Outcome == manager.OutcomeOverran
			}) {
				t.Errorf("the termination message does not blame %s: %s", hook, end.Message)
			}
			if report.Ceiling.Duration >= tc.sigkill || report.Duration.Duration < report.Ceiling.Duration-10*time.Millisecond {
				t.Errorf("want the hook to have run until a ceiling below %v: %s", tc.sigkill, end.Message)
			}
		})
	}
}

func TestIgnoredSIGTERMIsReportedOnce(t *testing.T) {
	const name = "stubborn"
	namespace, source := newNamespace(t)
	to := newReceiver(t, namespace)
	to.start(t, "0s")
	op := deploy(t, "config/default", managerImage, to)
	op.awaitLeader(t)

	pod := fixturePod(namespace, name, "ignore")
	pod.Spec.TerminationGracePeriodSeconds = new(int64(4))
	startPod(t, pod)
	run(t, "kubectl", "-n", namespace, "delete", "pod", name)
	if end := to.awaitEnd(t, name); end.ExitCode != 137 {
		t.Fatalf("exit code %d: the fixture was not killed", end.ExitCode)
	}

	// The Pod has gone, so a second report of it would come before the marker's.
	if accepted, repeats := awaitEveryReport(t, op, source, to); accepted != 1 || repeats != 0 {
		t.Errorf("%d pods were reported, with %d repeats; want 1 and 0", accepted, repeats)
	}
	if n := op.reported(namespace)[name]; n != 1 {
		t.Errorf("the replicas logged it %d times", n)
	}
	received := to.received()[name]
	if len(received) != 1 {
		t.Fatalf("the receiver got %+v, want one report", received)
	}
	got := received[0].Data
	t.Log(got.Text)
	if got.Reason != incident.GracePeriodExceeded || got.Container != "fixture" || got.GracePeriodSeconds != 4 ||
		!strings.Contains(got.Text, "terminationGracePeriodSeconds") {
		t.Errorf("the report is %+v", got)
	}

	eventually(t, "one Event", func() error {
		events, err := kube.CoreV1().Events(namespace).List(t.Context(),
			metav1.ListOptions{FieldSelector: "involvedObject.name=" + name + ",reason=" + string(incident.GracePeriodExceeded)})
		if err == nil && (len(events.Items) != 1 || events.Items[0].Series != nil) {
			err = fmt.Errorf("got %v", events.Items)
		}
		return err
	})
}
