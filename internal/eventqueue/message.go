package eventqueue

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/record/util"
	"k8s.io/client-go/tools/reference"
)

// message is an Event of either API, as the queue and the sink see it.
type message interface {
	name() string
	namespace() string
	reason() string
	// count is how often the Event has happened.
	count() int32
	// check finds the faults for which no request is made.
	check() error
	// object returns the body of a create. It is a copy, since encoding changes it.
	object() runtime.Object
	// countPatch returns the merge patch that raises an older count to this one.
	countPatch() ([]byte, error)
}

// newMeta names an Event about the object. The name never changes again, which
// is what keeps a retry from making a duplicate.
func newMeta(object corev1.ObjectReference, annotations map[string]string, now time.Time) metav1.ObjectMeta {
	suffix := fmt.Sprintf(".%x%s", now.UnixNano(), rand.String(12)) // A coarse clock gives many Events the same time.
	name := object.Name + suffix
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		name = "event" + suffix
	}
	return metav1.ObjectMeta{
		Name:        name,
		Namespace:   cmp.Or(object.Namespace, metav1.NamespaceDefault),
		Annotations: maps.Clone(annotations),
	}
}

// refer returns a reference to the object, or else says why there is none.
func refer(scheme *runtime.Scheme, object runtime.Object) (ref corev1.ObjectReference, fault string) {
	if v := reflect.ValueOf(object); v.Kind() == reflect.Pointer && v.IsNil() {
		object = nil
	}
	found, err := reference.GetReference(scheme, object)
	if err != nil {
		return ref, "referring to its object: " + err.Error()
	}
	return *found, ""
}

func checkFields(fault, namespace, eventType string) error {
	switch {
	case fault != "":
		return errors.New(fault)
	case len(validation.IsDNS1123Label(namespace)) > 0:
		return fmt.Errorf("%q is not a namespace", namespace)
	case !util.ValidateEventType(eventType):
		return fmt.Errorf("the type %q is neither Normal nor Warning", eventType)
	}
	return nil
}
