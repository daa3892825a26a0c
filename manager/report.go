package manager

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-k8s/lastcall/internal/report"
)

// ReportVersion is the version of the JSON form of a [Report].
const ReportVersion = 1

// Outcome says how a shutdown, or one participant in it, ended.
type Outcome string

// The outcomes, worst first.
const (
	// OutcomeStopping marks the report written at the signal. If it is the last
	// one, the process was killed before it had finished.
	OutcomeStopping Outcome = "shutting down"
	// OutcomeAbandoned means that a queue lost messages.
	OutcomeAbandoned Outcome = "abandoned"
	// OutcomeOverran means still running when its time was up.
	OutcomeOverran Outcome = "overran"
	// OutcomeFailed means an error or a panic.
	OutcomeFailed Outcome = "failed"
	// OutcomeInterrupted means stopped before it was done, but not by an overrun: by a
	// failed start or a lost lease, or at the signal with an error that may say only that.
	// It is also a reconcile under FinishInFlight that was cut, and a lease that could
	// not be released.
	OutcomeInterrupted Outcome = "interrupted"
	// OutcomeSkipped means a hook that did not run, because there was no signal,
	// or because its runnable never started.
	OutcomeSkipped Outcome = "skipped"
	// OutcomeFinished means that all went well.
	OutcomeFinished Outcome = "finished"
)

// Report is the account of one shutdown. Its JSON form is what the manager
// writes to the termination log, where anyone who can read the Pod sees it, so
// it holds no error text.
type Report struct {
	// Version is [ReportVersion].
	Version int `json:"lastcall"`
	// Outcome is the worst that happened.
	Outcome Outcome `json:"outcome"`
	// GracePeriod and Ceiling are those in force at the end.
	GracePeriod metav1.Duration `json:"gracePeriod"`
	Ceiling     metav1.Duration `json:"ceiling"`
	// Duration runs from the signal, or the failure, to the exit.
	Duration metav1.Duration `json:"duration"`
	// Queues and Participants are sorted worst first.
	Queues       []QueueReport       `json:"queues,omitempty"`
	Participants []ParticipantReport `json:"participants,omitempty"`
	// Unprotected lists what the shutdown has not waited for. It does not change Outcome.
	Unprotected []UnprotectedReport `json:"unprotected,omitempty"`
	// Omitted counts the entries left out to fit the termination log.
	Omitted int `json:"omitted,omitempty"`
}

// ParticipantReport is the account of one thing that the shutdown waited for.
type ParticipantReport struct {
	Name string `json:"name"`
	// Kind is "hook", "server", "controller", "runnable", "goroutine", "cache"
	// or "lease".
	Kind    string  `json:"kind"`
	Outcome Outcome `json:"outcome"`
	// Duration is measured from the signal.
	Duration metav1.Duration `json:"duration"`
	// Detail says what a server was still doing when it was cut off, how many
	// goroutines were still running or failed, or why the lease was not released.
	Detail string `json:"detail,omitempty"`
	// Err is why the participant did not finish, or nil.
	Err error `json:"-"`
}

// UnprotectedReport names something that the shutdown has not waited for.
type UnprotectedReport struct {
	// Kind is "goroutine" or "port".
	Kind string `json:"kind"`
	// Name is the function that the goroutines run, or the port's number.
	Name string `json:"name"`
	// Count is the number of goroutines.
	Count int `json:"count,omitempty"`
}

// QueueReport holds the final counts of one queue; see flush.Stats.
type QueueReport struct {
	Name      string `json:"name"`
	Accepted  int64  `json:"accepted"`
	Delivered int64  `json:"delivered"`
	Rejected  int64  `json:"rejected,omitempty"`
	Parked    int64  `json:"parked,omitempty"`
	Abandoned int64  `json:"abandoned,omitempty"`
	Refused   int64  `json:"refused,omitempty"`
}

// publicReport converts the report. Package serve writes it too, and so its own
// form cannot use Kubernetes' types.
func publicReport(r report.Report) *Report {
	public := &Report{
		Version: r.Version, Outcome: Outcome(r.Outcome),
		GracePeriod: metav1.Duration(r.GracePeriod), Ceiling: metav1.Duration(r.Ceiling), Duration: metav1.Duration(r.Duration),
	}
	for _, q := range r.Queues {
		public.Queues = append(public.Queues, QueueReport(q))
	}
	for _, p := range r.Participants {
		public.Participants = append(public.Participants,
			ParticipantReport{p.Name, string(p.Kind), Outcome(p.Outcome), metav1.Duration(p.Duration), p.Detail, p.Err})
	}
	for _, u := range r.Unprotected {
		public.Unprotected = append(public.Unprotected, UnprotectedReport{string(u.Kind), u.Name, u.Count})
	}
	return public
}
