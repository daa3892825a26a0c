package eventqueue

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// CoreEvent is a core/v1 Event in the queue. It is never stored.
type CoreEvent struct {
	Event corev1.Event
	fault string // as in [Event]
}

// NewCoreEvent returns an Event that happens now, with the fields that client-go
// sets. It keeps none of its arguments.
func NewCoreEvent(scheme *runtime.Scheme, component string, object runtime.Object, annotations map[string]string, eventType, reason, text string) *CoreEvent {
	now := metav1.Now()
	ref, fault := refer(scheme, object)
	return &CoreEvent{fault: fault, Event: corev1.Event{
		ObjectMeta:          newMeta(ref, annotations, now.Time),
		Source:              corev1.EventSource{Component: component},
		ReportingController: component,
		InvolvedObject:      ref,
		Type:                eventType,
		Reason:              reason,
		Message:             text,
		FirstTimestamp:      now,
		LastTimestamp:       now,
		Count:               1,
	}}
}

func (e *CoreEvent) name() string           { return e.Event.Name }
func (e *CoreEvent) namespace() string      { return e.Event.Namespace }
func (e *CoreEvent) reason() string         { return e.Event.Reason }
func (e *CoreEvent) count() int32           { return e.Event.Count }
func (e *CoreEvent) check() error           { return checkFields(e.fault, e.Event.Namespace, e.Event.Type) }
func (e *CoreEvent) object() runtime.Object { return e.Event.DeepCopy() }

// countPatch includes the message, which changes where similar Events are combined.
func (e *CoreEvent) countPatch() ([]byte, error) {
	return json.Marshal(struct {
		Count         int32       `json:"count"`
		LastTimestamp metav1.Time `json:"lastTimestamp"`
		Message       string      `json:"message"`
	}{e.Event.Count, e.Event.LastTimestamp, e.Event.Message})
}
