// Package incident decides whether a container stopped badly, and words the
// report.
package incident

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-k8s/lastcall/manager"
)

// Reason says what went wrong. It is the Event's reason and a metric label.
type Reason string

// The reasons, in order of precedence.
const (
	GracePeriodExceeded  Reason = "GracePeriodExceeded"
	KilledDuringShutdown Reason = "KilledDuringShutdown"
	ShutdownUnfinished   Reason = "ShutdownUnfinished"
	MessagesAbandoned    Reason = "MessagesAbandoned"
	ShutdownOverran      Reason = "ShutdownOverran"
	ShutdownFailed       Reason = "ShutdownFailed"
)

// reasonOfOutcome holds the outcomes of a lastcall report that are incidents.
var reasonOfOutcome = map[manager.Outcome]Reason{
	manager.OutcomeStopping:  ShutdownUnfinished,
	manager.OutcomeAbandoned: MessagesAbandoned,
	manager.OutcomeOverran:   ShutdownOverran,
	manager.OutcomeFailed:    ShutdownFailed,
}

// Incident is one bad stop of one container. Its JSON form is what HTTP
// receivers get, and what a store keeps.
type Incident struct {
	// ID is the same on every replica that sees the stop. An incident that the
	// first release parked has none.
	ID                 string    `json:"id,omitempty"`
	Reason             Reason    `json:"reason"`
	Namespace          string    `json:"namespace"`
	Workload           Workload  `json:"workload"`
	Pod                string    `json:"pod"`
	PodUID             types.UID `json:"podUID"`
	Container          string    `json:"container"`
	GracePeriodSeconds int64     `json:"gracePeriodSeconds"`
	// Text says all of the above, and what to change.
	Text string `json:"text"`
	// InitContainer is true for a native sidecar too.
	InitContainer bool `json:"-"`
}

// Workload is the object whose spec a person would edit.
type Workload struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	// UID is empty if the workload was known only by name.
	UID types.UID `json:"uid,omitempty"`
}

// WorkloadKey identifies a workload by its name, which outlasts its UID.
type WorkloadKey struct{ Namespace, Kind, Name string }

// In returns the key of the workload in a namespace.
func (w Workload) In(namespace string) WorkloadKey {
	w = w.printable()
	return WorkloadKey{namespace, w.Kind, w.Name}
}

func (k WorkloadKey) String() string { return k.Kind + " " + k.Namespace + "/" + k.Name }

// printable is needed because an owner reference can hold any text.
func (w Workload) printable() Workload {
	return Workload{
		APIVersion: plain(w.APIVersion, maxObjectName), Kind: plain(w.Kind, maxName),
		Name: plain(w.Name, maxObjectName), UID: types.UID(plain(string(w.UID), maxName)),
	}
}

// Of returns the incident that a stop amounts to, if any.
func Of(s Stop) (Incident, bool) {
	report := parseReport(s.State.Message)
	reason := s.kill()
	if reason == "" {
		reason = reasonOfOutcome[report.Outcome]
	}
	if reason == "" || s.MadeUp() {
		return Incident{}, false
	}
	explanation := s.explain(reason, report)
	if main := s.lateMainContainer(); main != nil && reason == GracePeriodExceeded {
		if end := main.State.Terminated; end == nil || Suspect(end) {
			return Incident{}, false // The main container gets a report of its own.
		}
		explanation = s.explainSidecar(main.Name)
	}
	text := fmt.Sprintf("%v: container %s of pod %s %s", s.Workload.In(s.Pod.Namespace), s.Container, s.Pod.Name, explanation)
	return Incident{
		ID: s.id(), Reason: reason, Namespace: s.Pod.Namespace, Workload: s.Workload.printable(),
		Pod: s.Pod.Name, PodUID: s.Pod.UID, Container: s.Container, InitContainer: s.isInitContainer(),
		GracePeriodSeconds: int64(s.Grace / time.Second),
		Text:               strings.Join(append([]string{text}, details(report)...), " "),
	}, true
}

// id depends only on the container's status. It leaves out the reason and the
// grace period, which also depend on the events that a replica has seen.
func (s Stop) id() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%s", s.Pod.UID, s.Container, Run(s.State)))
	return hex.EncodeToString(sum[:16])
}
