package audit

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
)

// source says where an object comes from.
type source struct {
	name    string
	isPatch bool
	// firstLine is where the document begins.
	firstLine int
	// apiVersion and kind are those of a list's items, which need not name their own.
	apiVersion, kind string
}

func (s source) line(inDocument int) int { return s.firstLine + inDocument - 1 }

func (a *Audit) failAt(from source, wrong mistake) {
	a.fail("%s:%d: %s", from.name, from.line(wrong.line), wrong.text)
}

func (a *Audit) readDocument(from source, doc document) {
	from.firstLine = doc.line
	if value, wrong := parse(doc.text); wrong != nil {
		a.failAt(from, *wrong)
	} else {
		a.readValue(from, value)
	}
}

// readValue checks the workloads in an object, or in a list of objects.
func (a *Audit) readValue(from source, value *yaml.Node) {
	for _, item := range items(value) {
		a.readValue(from, item)
	}
	if value = resolved(value); value != nil && value.Kind == yaml.MappingNode {
		if wrong := a.readObject(from, value); wrong != nil {
			a.failAt(from, *wrong)
		}
	}
}

func (a *Audit) readObject(from source, object *yaml.Node) *mistake {
	if wrong := secondKind(object); wrong != nil {
		return wrong
	}
	apiVersion, name := cmp.Or(textAt(object, "apiVersion"), from.apiVersion), cmp.Or(textAt(object, "kind"), from.kind)
	if itemKind, isList := strings.CutSuffix(strings.ToLower(name), "list"); isList && lookup(object, "items") != nil {
		from.apiVersion, from.kind = apiVersion, itemKind
		a.readValue(from, lookup(object, "items"))
		return nil
	}
	kind, isWorkload := kindOf(apiVersion, name)
	switch {
	case isWorkload:
	case name == "" && (apiVersion != "" || mayRunPods(object)):
		return &mistake{object.Line, `this object has no "kind"`}
	case apiVersion == "apps/v1" && !strings.EqualFold(name, "ControllerRevision"), apiVersion == "batch/v1", apiVersion == "v1" && mayRunPods(object):
		return &mistake{object.Line, fmt.Sprintf("%s has no kind %q", apiVersion, name)}
	case name == "Template" && lookup(object, "objects") != nil:
		return &mistake{object.Line, `this is an OpenShift template; render it with "oc process", and check the result`}
	case apiVersion == "" || name == "List" || strings.HasPrefix(apiVersion, "kustomize.config.k8s.io/"):
		return nil // A cluster would get nothing from it.
	}
	a.objects++
	a.see(textAt(object, "metadata", "namespace"))
	if !isWorkload {
		return nil
	}
	found := Finding{
		Kind: kind.Kind, Namespace: textAt(object, "metadata", "namespace"), Name: textAt(object, "metadata", "name"),
		File: from.name, Line: from.line(object.Line),
	}
	template, wrong := templateOf(object, kind, from.isPatch)
	if wrong != nil {
		wrong.text = fmt.Sprintf("%s %q: %s", found.Kind, found.Name, wrong.text)
	} else if template != nil {
		a.check(found, template)
	}
	return wrong
}

// mayRunPods recognizes a workload or a list whose kind is missing or mistyped.
func mayRunPods(object *yaml.Node) bool {
	return cmp.Or(lookup(object, "spec", "containers"), lookup(object, "spec", "template"), lookup(object, "items")) != nil
}

// secondKind finds a mistake after which a whole object would be silently left out.
func secondKind(object *yaml.Node) *mistake {
	var hasKind bool
	for i := 0; i < len(object.Content); i += 2 {
		if key := object.Content[i]; key.Value == "kind" {
			if hasKind {
				return &mistake{key.Line, `this is the document's second "kind"; put a line "---" between two objects`}
			}
			hasKind = true
		}
	}
	return nil
}

// templateOf returns nil for a workload that rightly has no template.
func templateOf(object *yaml.Node, kind workloadKind, isPatch bool) (*corev1.PodTemplateSpec, *mistake) {
	if lookup(object, "spec", "workloadRef") != nil {
		return nil, nil // This Rollout uses a Deployment's template.
	}
	var template corev1.PodTemplateSpec
	path := strings.Join(kind.template, ".")
	if wrong := decode(lookup(object, kind.template...), reflect.ValueOf(&template).Elem(), path); wrong != nil {
		return nil, wrong
	}
	switch spec := &template.Spec; {
	case isPatch && spec.TerminationGracePeriodSeconds == nil:
		spec.TerminationGracePeriodSeconds = new(int64(math.MaxInt32)) // Only the base knows it.
	case !isPatch && len(spec.Containers) == 0:
		return nil, &mistake{object.Line, strings.TrimPrefix(path+".spec.containers", ".") + " is missing; check the spelling and the indentation"}
	}
	return &template, nil
}
