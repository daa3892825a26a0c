// Package report turns the result of a shutdown into the termination report,
// which the kubelet copies into the Pod's status. manager.Report is its public
// form, and documents the fields.
package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

const version = 1

// A whole shutdown has these outcomes besides those of a participant.
const (
	stopping  window.Outcome = "shutting down"
	abandoned window.Outcome = "abandoned"
)

var worstFirst = []window.Outcome{window.Overran, window.Failed, window.Interrupted, window.Skipped, window.Finished}

// Report is the account of one shutdown. Anyone who can read the Pod sees its
// JSON, so that holds no error text.
type Report struct {
	Version      int            `json:"lastcall"`
	Outcome      window.Outcome `json:"outcome"`
	GracePeriod  Duration       `json:"gracePeriod"`
	Ceiling      Duration       `json:"ceiling"`
	Duration     Duration       `json:"duration"`
	Queues       []Queue        `json:"queues,omitempty"`
	Participants []Participant  `json:"participants,omitempty"`
	Unprotected  []Unprotected  `json:"unprotected,omitempty"`
	Omitted      int            `json:"omitted,omitempty"`

	failure bool // The process exits with an error whose text is only in its log.
}

// Participant is the account of one thing that the shutdown waited for.
type Participant struct {
	Name     string         `json:"name"`
	Kind     window.Kind    `json:"kind"`
	Outcome  window.Outcome `json:"outcome"`
	Duration Duration       `json:"duration"`
	Detail   string         `json:"detail,omitempty"`
	Err      error          `json:"-"`
}

// Queue holds the final counts of one queue.
type Queue struct {
	Name      string `json:"name"`
	Accepted  int64  `json:"accepted"`
	Delivered int64  `json:"delivered"`
	Rejected  int64  `json:"rejected,omitempty"`
	Parked    int64  `json:"parked,omitempty"`
	Abandoned int64  `json:"abandoned,omitempty"`
	Refused   int64  `json:"refused,omitempty"`
}

// Unprotected is something that the shutdown has not waited for.
type Unprotected struct {
	Kind  window.Kind `json:"kind"`
	Name  string      `json:"name"`
	Count int         `json:"count,omitempty"`
}

// Duration is written as text, as Kubernetes writes its own.
type Duration struct{ time.Duration }

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func rounded(d time.Duration) Duration { return Duration{d.Round(time.Millisecond)} }

// Stopping returns the report that is written at the signal. If it is the last
// one, the process was killed.
func Stopping(limits budget.Limits) Report {
	return Report{Version: version, Outcome: stopping, GracePeriod: rounded(limits.Grace), Ceiling: rounded(limits.Ceiling)}
}

// Of returns the final report, with its entries sorted worst first.
func Of(result window.Result) Report {
	r := Stopping(result.Limits)
	r.Duration, r.failure = rounded(result.Duration), result.Failure
	for _, t := range result.Tasks {
		r.Participants = append(r.Participants, Participant{t.Name, t.Kind, t.Outcome, rounded(t.Duration), t.Detail, t.Err})
	}
	slices.SortStableFunc(r.Participants, func(a, b Participant) int {
		return cmp.Or(slices.Index(worstFirst, a.Outcome)-slices.Index(worstFirst, b.Outcome),
			cmp.Compare(b.Duration.Duration, a.Duration.Duration))
	})
	for _, q := range result.Queues {
		r.Queues = append(r.Queues, Queue{q.Name, q.Accepted, q.Delivered, q.Rejected, q.Parked, q.Abandoned, q.Refused})
	}
	slices.SortStableFunc(r.Queues, func(a, b Queue) int {
		return cmp.Or(cmp.Compare(b.Abandoned, a.Abandoned), cmp.Compare(b.Rejected+b.Refused, a.Rejected+a.Refused))
	})
	for _, u := range result.Unprotected {
		r.Unprotected = append(r.Unprotected, Unprotected{u.Kind, u.Name, u.Count})
	}

	switch {
	case result.Abandoned():
		r.Outcome = abandoned
	case result.Has(window.Overran):
		r.Outcome = window.Overran
	case result.Err != nil || result.Has(window.Failed):
		r.Outcome = window.Failed
	default:
		r.Outcome = window.Finished
	}
	return r
}
