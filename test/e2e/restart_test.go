//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/traffic"
	"github.com/lastcall-k8s/lastcall/manager"
)

const (
	restarts            = 5
	admissionsPerSecond = 100
	killsPerSecond      = 4
	// killingTime is the least time for which kills go on, so that the share of
	// repeats does not depend on how fast the cluster rolls. Of its 400 kills, 2%
	// allows 7. A clean stop should repeat none, and the SIGKILL up to 5: the call
	// in flight, the three of the last second, and a report that has no Event yet.
	killingTime = 100 * time.Second
	// slowReceiver falls a little behind the kills, so a leader has a backlog at its signal.
	slowReceiver = "300ms"
	// lateRepeats is longer than a standby holds an incident.
	lateRepeats = 45 * time.Second
)

func TestRollingRestarts(t *testing.T) {
	t.Run("receiver slow", func(t *testing.T) { testRestarts(t, false) })
	t.Run("receiver down", func(t *testing.T) { testRestarts(t, true) })

	// The controls' failures depend on luck, so they are a figure and not an assertion.
	for _, overlay := range []string{"stock", "stock-prestop"} {
		t.Run(overlay+" control", func(t *testing.T) {
			_, source := newNamespace(t)
			op := deploy(t, "test/e2e/testdata/"+overlay, fixtureImage, nil)
			awaitWebhook(t, source)
			if admissions := restartUnderLoad(t, op, source); len(admissions.Failures) > 0 {
				t.Logf("the first: %v", admissions.Failures[0])
			}
		})
	}
}

func restartUnderLoad(t *testing.T, op *operator, source *traffic.Source) traffic.Tally {
	t.Helper()
	stop := traffic.Steady(admissionsPerSecond, func(int) error { return source.Admit(t.Context()) })
	defer stop()
	for range restarts {
		op.restart(t)
	}
	tally := stop()
	t.Logf("%d of %d admissions failed (%.1f a second, %d restarts)", len(tally.Failures), tally.Calls, tally.Rate(), restarts)
	return tally
}

func testRestarts(t *testing.T, receiverDown bool) {
	namespace, source := newNamespace(t)
	to := newReceiver(t, namespace)
	if !receiverDown {
		to.start(t, slowReceiver)
	}
	op := deploy(t, strictOverlay, managerImage, to)
	awaitWebhook(t, source)
	op.awaitLeader(t)

	firstKill := time.Now()
	stopKills := traffic.Steady(killsPerSecond, func(n int) error { return source.Kill(t.Context(), fmt.Sprintf("killed-%d", n)) })
	defer stopKills()
	admissions := restartUnderLoad(t, op, source)
	parked := checkStops(t, op)
	op.crashLeader(t, namespace)
	time.Sleep(time.Until(firstKill.Add(killingTime)))
	kills := stopKills()
	lastKill := time.Now()
	expect.NoError(t, errors.Join(kills.Failures...))

	for _, err := range admissions.Failures[:min(len(admissions.Failures), 20)] {
		t.Errorf("an admission failed at %v", err)
	}
	if admissions.Rate() < 0.9*admissionsPerSecond {
		t.Errorf("the cluster took only %.1f admissions a second, so this is not the stated load", admissions.Rate())
	}
	if receiverDown {
		if parked == 0 {
			t.Error("nothing was parked, although the receiver was down")
		}
		to.start(t, "0s")
	}
	eventually(t, "a report of every kill", func() error {
		if reported := len(to.received()); reported != kills.Calls {
			return fmt.Errorf("%d of %d have arrived", reported, kills.Calls)
		}
		return nil
	})
	time.Sleep(time.Until(lastKill.Add(lateRepeats)))
	checkRepeats(t, to, kills.Calls)
}

// checkRepeats checks that few reports came twice, that a receiver can tell by
// their id, and that no Event was doubled.
func checkRepeats(t *testing.T, to *receiver, kills int) {
	t.Helper()
	var repeated []string
	for pod, events := range to.received() {
		for _, repeat := range events[1:] {
			repeated = append(repeated, pod)
			expect.Equal(t, "the id of a repeat", repeat.ID, events[0].ID)
		}
	}
	t.Logf("all %d kills were reported, with %d repeat(s) %v", kills, len(repeated), repeated)
	if len(repeated)*100 >= kills*2 {
		t.Error("want under 2% repeats")
	}
	events, err := kube.CoreV1().Events(to.namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=GracePeriodExceeded"})
	expect.NoError(t, err)
	expect.Equal(t, "Events", len(events.Items), kills)
}

// checkStops checks that every replaced Pod stopped cleanly, and returns how many
// messages they parked.
func checkStops(t *testing.T, op *operator) (parked int64) {
	t.Helper()
	replaced := slices.DeleteFunc(op.names(), func(name string) bool { return slices.Contains(op.current, name) })
	if len(replaced) != restarts*replicas {
		t.Errorf("%d pods were replaced, want %d", len(replaced), restarts*replicas)
	}
	for _, name := range replaced {
		end := op.awaitEnd(t, name)
		report := reportOf(t, end)
		if end.ExitCode != 0 || report.Outcome != manager.OutcomeFinished {
			t.Errorf("%s ended with code %d: %s", name, end.ExitCode, end.Message)
		}
		for _, q := range report.Queues {
			if q.Accepted != q.Delivered+q.Parked || q.Refused > 0 {
				t.Errorf("%s lost messages: %+v", name, q)
			}
			parked += q.Parked
		}
	}
	if reported := op.reported(operatorNamespace); len(reported) > 0 {
		t.Errorf("clean stops were reported: %v", reported)
	}
	return parked
}

// awaitEveryReport waits until all that the operator has logged has reached the receiver.
func awaitEveryReport(t *testing.T, op *operator, source *traffic.Source, to *receiver) (accepted, repeats int) {
	t.Helper()
	// The watch is in order: once this kill is in the log, every earlier one is too.
	const marker = "marker"
	op.awaitLeader(t)
	expect.NoError(t, source.Kill(t.Context(), marker))
	eventually(t, "every accepted message", func() error {
		reported, received := op.reported(to.namespace), to.received()
		if reported[marker] == 0 {
			return errors.New("the last kill is not in the log")
		}
		var missing []string
		accepted, repeats = len(reported)-1, 0
		for pod := range reported {
			if len(received[pod]) == 0 {
				missing = append(missing, pod)
			}
			repeats += max(len(received[pod])-1, 0)
		}
		if len(missing) > 0 {
			slices.Sort(missing)
			return fmt.Errorf("%d of %d are missing: %v", len(missing), len(reported), missing)
		}
		return nil
	})
	return accepted, repeats
}
