package kubeevents

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/reference"
)

// The API server refuses a longer value.
const (
	maxNoteBytes  = 1024
	maxFieldBytes = 128
)

// record is an Event as the queue parks it.
type record struct {
	Event eventsv1.Event `json:"event"`
	// Fault says why the Event cannot be written. It goes through the queue all
	// the same, to be logged and counted as rejected.
	Fault string `json:"fault,omitempty"`
}

func (r *Recorder) newRecord(regarding, related runtime.Object, annotations map[string]string, eventtype, reason, action, note string) record {
	rec := record{Event: eventsv1.Event{
		ObjectMeta:          metav1.ObjectMeta{Annotations: maps.Clone(annotations)},
		ReportingController: r.controller,
		ReportingInstance:   r.instance,
		Type:                eventtype,
		Reason:              cut(reason, maxFieldBytes),
		Action:              cut(action, maxFieldBytes),
		Note:                cut(note, maxNoteBytes),
	}}
	rec.Event.Related, _ = r.reference(related) // the Event is of use without it
	ref, err := r.reference(regarding)
	if err != nil {
		rec.Fault = "referring to its object: " + err.Error()
		return rec
	}
	rec.Event.Regarding = *ref
	rec.Event.Namespace = cmp.Or(ref.Namespace, metav1.NamespaceDefault)
	return rec
}

// check finds the faults with which client-go would not even make a request.
func (rec record) check() error {
	switch {
	case rec.Fault != "":
		return &eventError{errors.New(rec.Fault)}
	case len(validation.IsDNS1123Label(rec.Event.Namespace)) > 0:
		return &eventError{fmt.Errorf("%q is not a namespace", rec.Event.Namespace)}
	}
	return nil
}

func (r *Recorder) reference(object runtime.Object) (*corev1.ObjectReference, error) {
	if v := reflect.ValueOf(object); v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, reference.ErrNilObject
	}
	ref, err := reference.GetReference(r.scheme, object)
	return ref.DeepCopy(), err // it may be the caller's own
}

// stamped gives the Event its time and its name. The name never changes again,
// which is what keeps a retry from making a duplicate.
func (rec record) stamped(now time.Time) record {
	suffix := fmt.Sprintf(".%x%s", now.UnixNano(), rand.String(6))
	rec.Event.Name = rec.Event.Regarding.Name + suffix
	if len(validation.IsDNS1123Subdomain(rec.Event.Name)) > 0 {
		rec.Event.Name = "event" + suffix
	}
	rec.Event.EventTime = metav1.NewMicroTime(now)
	return rec
}

// identity is equal for Events that are folded together.
type identity struct {
	regarding, related                                  corev1.ObjectReference
	eventtype, reason, action, note, annotations, fault string
}

func identify(rec record) identity {
	e := &rec.Event
	id := identity{
		regarding: e.Regarding, eventtype: e.Type, reason: e.Reason, action: e.Action, note: e.Note,
		annotations: fmt.Sprintf("%q", e.Annotations), fault: rec.Fault,
	}
	if e.Related != nil {
		id.related = *e.Related
	}
	// A hot loop often updates the object that it complains about.
	id.regarding.ResourceVersion, id.related.ResourceVersion = "", ""
	return id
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
