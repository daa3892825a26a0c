//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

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
	if got.Reason != "GracePeriodExceeded" || got.Container != "fixture" || got.GracePeriodSeconds != 4 ||
		!strings.Contains(got.Text, "terminationGracePeriodSeconds") {
		t.Errorf("the report is %+v", got)
	}

	eventually(t, "one Event", func() error {
		events, err := kube.CoreV1().Events(namespace).List(t.Context(),
			metav1.ListOptions{FieldSelector: "involvedObject.name=" + name + ",reason=GracePeriodExceeded"})
		if err == nil && (len(events.Items) != 1 || events.Items[0].Series != nil) {
			err = fmt.Errorf("got %v", events.Items)
		}
		return err
	})
}
