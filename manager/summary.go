package manager

import (
	"cmp"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-k8s/lastcall/internal/setting"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

const (
	terminationLogVar = "LASTCALL_TERMINATION_LOG"
	// The kubelet keeps only the end of a longer message.
	maxTerminationBytes = 4096
)

var worstFirst = []Outcome{OutcomeOverran, OutcomeFailed, OutcomeInterrupted, OutcomeSkipped, OutcomeFinished}

func rounded(d time.Duration) metav1.Duration {
	return metav1.Duration{Duration: d.Round(time.Millisecond)}
}

func reportOf(outcome Outcome, limits window.Limits) Report {
	return Report{Version: ReportVersion, Outcome: outcome, GracePeriod: rounded(limits.Grace), Ceiling: rounded(limits.Ceiling)}
}

func newReport(result window.Result) Report {
	r := reportOf(OutcomeFinished, result.Limits)
	r.Duration = rounded(result.Duration)
	for _, t := range result.Tasks {
		r.Participants = append(r.Participants,
			ParticipantReport{t.Name, string(t.Kind), Outcome(t.Outcome), rounded(t.Duration), t.Detail, t.Err})
	}
	slices.SortStableFunc(r.Participants, func(a, b ParticipantReport) int {
		return cmp.Or(slices.Index(worstFirst, a.Outcome)-slices.Index(worstFirst, b.Outcome),
			cmp.Compare(b.Duration.Duration, a.Duration.Duration))
	})
	for _, q := range result.Queues {
		r.Queues = append(r.Queues, QueueReport{q.Name, q.Accepted, q.Delivered, q.Rejected, q.Parked, q.Abandoned, q.Refused})
	}
	slices.SortStableFunc(r.Queues, func(a, b QueueReport) int {
		return cmp.Or(cmp.Compare(b.Abandoned, a.Abandoned), cmp.Compare(b.Rejected+b.Refused, a.Rejected+a.Refused))
	})

	switch {
	case len(r.Queues) > 0 && r.Queues[0].Abandoned > 0:
		r.Outcome = OutcomeAbandoned
	case len(r.Participants) > 0 && r.Participants[0].Outcome == OutcomeOverran:
		r.Outcome = OutcomeOverran
	case result.Err != nil:
		r.Outcome = OutcomeFailed
	}
	return r
}

// terminationMessage encodes as much of the report as fits, bad news first.
func (r Report) terminationMessage() []byte {
	const framing = len(`,"queues":[],"participants":[],"omitted":1000000000`)
	short := r
	short.Queues, short.Participants = nil, nil
	room := maxTerminationBytes - framing - len(encode(short))
	fits := func(entry []byte) bool {
		room -= len(entry) + len(",")
		return room >= 0
	}
	for _, bad := range []bool{true, false} {
		for _, q := range r.Queues {
			if q.Name = clip(q.Name, 100); (q.Abandoned > 0) == bad && room > 0 && fits(encode(q)) {
				short.Queues = append(short.Queues, q)
			}
		}
		for _, p := range r.Participants {
			p.Name, p.Detail = clip(p.Name, 100), clip(p.Detail, 300)
			if (p.Outcome == OutcomeOverran || p.Outcome == OutcomeFailed) == bad && room > 0 && fits(encode(p)) {
				short.Participants = append(short.Participants, p)
			}
		}
	}
	short.Omitted = len(r.Queues) + len(r.Participants) - len(short.Queues) - len(short.Participants)
	return encode(short)
}

func encode[T Report | QueueReport | ParticipantReport](v T) []byte {
	encoded, _ := json.Marshal(v) // strings and numbers always encode
	return encoded
}

// clip shortens text to about limit bytes, on a character boundary.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

func (m *Manager) writeTerminationLog(r Report) {
	path := setting.Env(terminationLogVar)
	if path == "" && setting.InCluster() {
		path = cmp.Or(m.pod.messagePath(), corev1.TerminationMessagePathDefault)
	}
	if path == "" {
		return
	}
	if err := os.WriteFile(path, r.terminationMessage(), 0o644); err != nil {
		m.log.Info("Cannot write the termination log", "cause", err.Error())
	}
}
