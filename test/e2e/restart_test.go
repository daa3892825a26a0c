//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/traffic"
	"github.com/lastcall-k8s/lastcall/manager"
)

const (
	restarts            = 5
	admissionsPerSecond = 100
	killsPerSecond      = 4
	// slowReceiver falls a little behind the kills, so a leader has a backlog at its signal.
	slowReceiver = "300ms"
)

func TestRollingRestarts(t *testing.T) {
	t.Run("receiver slow", func(t *testing.T) { testRestarts(t, false) })
	t.Run("receiver down", func(t *testing.T) { testRestarts(t, true) })

	// The control's failures depend on luck, so they are a figure and not an assertion.
	t.Run("stock control", func(t *testing.T) {
		_, source := newNamespace(t)
		op := deploy(t, "test/e2e/testdata/stock", fixtureImage, nil)
		awaitWebhook(t, source)
		if admissions := restartUnderLoad(t, op, source); len(admissions.Failures) > 0 {
			t.Logf("the first: %v", admissions.Failures[0])
		}
	})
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

	stopKills := traffic.Steady(killsPerSecond, func(n int) error { return source.Kill(t.Context(), fmt.Sprintf("killed-%d", n)) })
	defer stopKills()
	admissions := restartUnderLoad(t, op, source)
	kills := stopKills()
	expect.NoError(t, errors.Join(kills.Failures...))

	for _, err := range admissions.Failures[:min(len(admissions.Failures), 20)] {
		t.Errorf("an admission failed at %v", err)
	}
	if admissions.Rate() < 0.9*admissionsPerSecond {
		t.Errorf("the cluster took only %.1f admissions a second, so this is not the stated load", admissions.Rate())
	}
	parked := checkStops(t, op)
	if receiverDown {
		if parked == 0 {
			t.Error("nothing was parked, although the receiver was down")
		}
		to.start(t, "0s")
	}
	accepted, repeats := awaitEveryReport(t, op, source, to)
	// The watchdog is blind between two leaders: such a kill never becomes a message.
	t.Logf("all %d accepted messages arrived (%d parkings, %d repeats); %d of %d kills fell between leaders",
		accepted, parked, repeats, kills.Calls-accepted, kills.Calls)
	if accepted < kills.Calls/4 {
		t.Errorf("only %d of %d kills were reported", accepted, kills.Calls)
	}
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
