package audit

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// workloadKind is a kind of object that runs Pods.
type workloadKind struct {
	schema.GroupVersionKind
	// template holds the fields that lead to the Pod's metadata and spec.
	template []string
}

func newKind(apiVersion, name string, template ...string) workloadKind {
	return workloadKind{schema.FromAPIVersionAndKind(apiVersion, name), template}
}

var kinds = []workloadKind{
	newKind("apps/v1", "Deployment", "spec", "template"),
	newKind("apps/v1", "StatefulSet", "spec", "template"),
	newKind("apps/v1", "DaemonSet", "spec", "template"),
	newKind("apps/v1", "ReplicaSet", "spec", "template"),
	newKind("batch/v1", "Job", "spec", "template"),
	newKind("batch/v1", "CronJob", "spec", "jobTemplate", "spec", "template"),
	newKind("v1", "ReplicationController", "spec", "template"),
	newKind("v1", "Pod"),
	newKind("argoproj.io/v1alpha1", "Rollout", "spec", "template"),
	newKind("apps.openshift.io/v1", "DeploymentConfig", "spec", "template"),
}

// kindOf looks a kind up. It takes any version, and any of Kubernetes' own groups.
// Other projects have kinds of the same names, in groups with a dot.
func kindOf(apiVersion, name string) (workloadKind, bool) {
	group, _, _ := strings.Cut(apiVersion, "/")
	i := slices.IndexFunc(kinds, func(k workloadKind) bool {
		return strings.EqualFold(k.Kind, name) && (strings.EqualFold(k.Group, group) || !strings.Contains(group, "."))
	})
	if i < 0 {
		return workloadKind{}, false
	}
	return kinds[i], true
}

func (k workloadKind) resource() schema.GroupVersionResource {
	return k.GroupVersion().WithResource(strings.ToLower(k.Kind) + "s")
}

// isAddOn reports whether a cluster may lack the kind.
func (k workloadKind) isAddOn() bool { return strings.Contains(k.Group, ".") }
