package main

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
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

func TestLostAndRepeatedMessagesAreCounted(t *testing.T) {
	r := &receiver{journal: slog.New(slog.DiscardHandler), arrived: map[string]int{}}
	post := func(name string) int {
		w := httptest.NewRecorder()
		r.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"data": "`+name+`"}`)))
		return w.Code
	}
	for _, name := range []string{"once", "twice", "twice"} {
		expect.Equal(t, "status", post(name), http.StatusOK)
	}
	r.setDown(true)
	expect.Equal(t, "status in an outage", post("refused"), http.StatusServiceUnavailable)

	accepted := []message{{name: "once", kind: confirmed}, {name: "twice", kind: confirmed}, {name: "refused", kind: confirmed}}
	got := account(accepted, func(m message) int { return r.arrivals(m.name) })[confirmed]
	if got.accepted != 3 || got.repeats != 1 || len(got.lost) != 1 || got.lost[0].name != "refused" {
		t.Errorf("got %+v", got)
	}
}

func TestACleanStopNeedsExitCodeAndReport(t *testing.T) {
	for end, want := range map[*corev1.ContainerStateTerminated]bool{
		{Message: `{"outcome": "finished"}`}:              true,
		{Message: `{"outcome": "abandoned"}`}:             false,
		{Message: `{"outcome": "finished"}`, ExitCode: 1}: false,
		{Reason: "Completed"}:                             false,
		nil:                                               false,
	} {
		status := corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: end}}}}
		expect.Equal(t, end.String(), seenPod{Pod: &corev1.Pod{Status: status}}.stoppedCleanly(), want)
	}
}

func TestItRefusesToRunOutsideItsNode(t *testing.T) {
	expect.Error(t, checkInsideNode(), "make soak")
}
