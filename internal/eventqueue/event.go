package eventqueue

import (
	"cmp"
	"encoding/json"
	"os"
	"strings"
	"time"
	"unicode/utf8"

	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// The API server refuses a longer value.
const (
	maxNoteBytes  = 1024
	maxFieldBytes = 128
)

// Event is an events.k8s.io/v1 Event in the queue. Its JSON form is what a store
// holds, so every later release must be able to read it.
type Event struct {
	Event eventsv1.Event `json:"event"`
	// Fault says why the Event cannot be written. It goes through the queue all
	// the same, to be logged and counted as rejected.
	Fault string `json:"fault,omitempty"`
}

// Reporter makes the events.k8s.io Events of one controller.
type Reporter struct {
	scheme               *runtime.Scheme
	controller, instance string
}

// NewReporter returns the reporter of a controller on this host.
func NewReporter(scheme *runtime.Scheme, controller string) Reporter {
	host, _ := os.Hostname() // The instance is valid without it.
	return Reporter{scheme, controller, cut(controller+"-"+host, maxFieldBytes)}
}

// Event returns an Event that happens now. It keeps none of its arguments.
func (r Reporter) Event(regarding, related runtime.Object, annotations map[string]string, eventType, reason, action, note string) *Event {
	now := time.Now()
	ref, fault := refer(r.scheme, regarding)
	e := &Event{Fault: fault, Event: eventsv1.Event{
		ObjectMeta:          newMeta(ref, annotations, now),
		EventTime:           metav1.NewMicroTime(now),
		ReportingController: r.controller,
		ReportingInstance:   r.instance,
		Regarding:           ref,
		Type:                eventType,
		Reason:              cut(reason, maxFieldBytes),
		Action:              cut(action, maxFieldBytes),
		Note:                cut(note, maxNoteBytes),
	}}
	// The Event is of use even if the related object is unknown.
	if ref, fault := refer(r.scheme, related); fault == "" {
		e.Event.Related = &ref
	}
	return e
}

// repeatedAt returns a copy of e that has happened once more.
func (e *Event) repeatedAt(at metav1.MicroTime) *Event {
	next := *e
	next.Event.Series = &eventsv1.EventSeries{Count: e.count() + 1, LastObservedTime: at}
	return &next
}

func (e *Event) lastSeen() time.Time {
	if e.Event.Series == nil {
		return e.Event.EventTime.Time
	}
	return e.Event.Series.LastObservedTime.Time
}

func (e *Event) name() string      { return e.Event.Name }
func (e *Event) namespace() string { return e.Event.Namespace }
func (e *Event) reason() string    { return e.Event.Reason }
func (e *Event) check() error      { return checkFields(e.Fault, e.Event.Namespace, e.Event.Type) }

func (e *Event) count() int32 {
	if e.Event.Series == nil {
		return 1
	}
	return e.Event.Series.Count
}

func (e *Event) object() runtime.Object {
	object := e.Event.DeepCopy()
	object.Action = cmp.Or(object.Action, object.Reason) // The API server requires an action.
	return object
}

func (e *Event) countPatch() ([]byte, error) {
	return json.Marshal(map[string]*eventsv1.EventSeries{"series": e.Event.Series})
}

// cut returns at most limit bytes of text as valid UTF-8. Invalid bytes are
// replaced first, since JSON would make each of them three.
func cut(text string, limit int) string {
	if text = strings.ToValidUTF8(text, "\uFFFD"); len(text) <= limit {
		return text
	}
	for !utf8.RuneStart(text[limit]) {
		limit--
	}
	return strings.Clone(text[:limit])
}
