package main

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func TestTheTableFailsOnAMissAndOnNoEvidence(t *testing.T) {
	for name, tc := range map[string]struct {
		add    func(*section)
		missed bool
	}{
		"none bad":         {func(s *section) { s.none("lost", 0, 9) }, false},
		"one bad":          {func(s *section) { s.none("lost", 1, 9) }, true},
		"nothing was sent": {func(s *section) { s.none("lost", 0, 0) }, true},
		"enough":           {func(s *section) { s.atLeast("calls", 9, 9) }, false},
		"too few":          {func(s *section) { s.atLeast("calls", 8, 9) }, true},
	} {
		var table table
		tc.add(table.section("phase"))
		if text, err := table.render(); (err != nil) != tc.missed || strings.Contains(text, "MISSED") != tc.missed {
			t.Errorf("%s: got %v and\n%s", name, err, text)
		}
	}
}

func TestOverlappingTermsAreFound(t *testing.T) {
	dir, start := t.TempDir(), time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for process, seconds := range map[string][]time.Duration{
		"before the phase": {-9, -5}, "long": {0, 1, 10}, "inside": {2, 3}, "inside too": {5, 6}, "later": {14, 15}, "silent": {},
	} {
		var text strings.Builder
		for _, n := range seconds {
			text.WriteString(start.Add(n*time.Second).Format(time.RFC3339Nano) + "\n")
		}
		expect.NoError(t, os.WriteFile(filepath.Join(dir, process+termSuffix), []byte(text.String()+"2026-"), 0o600))
	}
	terms, err := readTerms(dir, start)
	expect.NoError(t, err)
	overlaps, gap := handOvers(terms)
	expect.Equal(t, "terms", len(terms), 4)
	expect.Equal(t, "overlaps", len(overlaps), 2)
	expect.Equal(t, "longest gap", gap, 4*time.Second)
}

func post(r *receiver, text string) int {
	w := httptest.NewRecorder()
	r.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"data": "`+text+`"}`)))
	return w.Code
}

func TestAPickyReceiverRefusesTheSameMessagesUntilItIsUp(t *testing.T) {
	r := newReceiver(slog.New(slog.DiscardHandler))
	refusals := func(from, to int) (names []int) {
		for n := from; n < to; n++ {
			if post(r, strconv.Itoa(n)) == http.StatusBadRequest {
				names = append(names, n)
			}
		}
		return names
	}
	r.set(picky)
	expect.Equal(t, "refused", fmt.Sprint(refusals(0, 250)), "[0 100 200]")
	expect.Equal(t, "refused again", fmt.Sprint(refusals(0, 250)), "[0 100 200]")
	r.set(stubborn)
	expect.Equal(t, "still refused", fmt.Sprint(refusals(0, 500)), "[0 100 200]")
	r.set(up)
	expect.Equal(t, "refused in the end", len(refusals(0, 500)), 0)
	expect.Equal(t, "ever refused", len(r.refusals()), 3)
}

func TestAnAlertCountsOnlyWithItsCause(t *testing.T) {
	r := newReceiver(slog.New(slog.DiscardHandler))
	post(r, "plain")
	post(r, alertPrefix+"a: runnable: disk full")
	expect.Equal(t, "alerts", r.alerts(), 1)
	expect.Equal(t, "with its cause", r.arrivals(message{name: alertPrefix + "a", says: "disk full"}), 1)
	expect.Equal(t, "with another cause", r.arrivals(message{name: alertPrefix + "a", says: "lease"}), 0)
	expect.Equal(t, "of another process", r.arrivals(message{name: alertPrefix + "b", says: "disk full"}), 0)
}

func TestLostAndRepeatedMessagesAreCounted(t *testing.T) {
	r := newReceiver(slog.New(slog.DiscardHandler))
	for _, name := range []string{"once", "twice", "twice"} {
		expect.Equal(t, "status", post(r, name), http.StatusOK)
	}
	r.set(down)
	expect.Equal(t, "status in an outage", post(r, "refused"), http.StatusServiceUnavailable)

	accepted := []message{{name: "once", kind: confirmed}, {name: "twice", kind: confirmed}, {name: "refused", kind: confirmed}}
	got := account(accepted, r.arrivals)[confirmed]
	if got.accepted != 3 || got.repeats != 1 || len(got.lost) != 1 || got.lost[0].name != "refused" {
		t.Errorf("got %+v", got)
	}
}

func TestACleanStopNeedsExitCodeAndReport(t *testing.T) {
	for end, want := range map[*corev1.ContainerStateTerminated]bool{
		{Message: `{"outcome": "finished"}`}:                                                    true,
		{Message: `{"outcome": "abandoned"}`}:                                                   false,
		{Message: `{"outcome": "finished"}`, ExitCode: 1}:                                       false,
		{Message: `{"outcome": "finished", "unprotected": [{"kind": "port", "name": "9090"}]}`}: false,
		{Reason: "Completed"}:                                                                   false,
		nil:                                                                                     false,
	} {
		status := corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: end}}}}
		expect.Equal(t, end.String(), seenPod{Pod: &corev1.Pod{Status: status}}.stoppedCleanly(), want)
	}
}

func TestItRefusesToRunOutsideItsNode(t *testing.T) {
	expect.Error(t, checkInsideNode(), "make soak")
}
