package controller

import (
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/lastcall-k8s/lastcall/internal/watchdog/incident"
)

var (
	replicaSet = appsv1.SchemeGroupVersion.WithKind("ReplicaSet")
	// intermediaries own Pods, usually on behalf of another workload.
	intermediaries = []schema.GroupVersionKind{replicaSet, batchv1.SchemeGroupVersion.WithKind("Job")}
)

func metadataOf(kind schema.GroupVersionKind) *metav1.PartialObjectMetadata {
	obj := &metav1.PartialObjectMetadata{}
	obj.SetGroupVersionKind(kind)
	return obj
}

// workloadOf finds the workload above a Pod. owners is a synced cache, so it
// never waits.
func workloadOf(owners client.Reader, pod *corev1.Pod) incident.Workload {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.APIVersion == "v1" && owner.Kind == "Node" { // a Node owns its static Pods
		return incident.Workload{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}
	}
	if kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind); slices.Contains(intermediaries, kind) {
		between := metadataOf(kind)
		err := owners.Get(context.Background(), client.ObjectKey{Namespace: pod.Namespace, Name: owner.Name}, between)
		if err == nil && between.UID == owner.UID {
			if above := metav1.GetControllerOfNoCopy(between); above != nil {
				owner = above
			}
		} else if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); ok && kind == replicaSet {
			// Deleting a Deployment removes its ReplicaSets before their Pods stop.
			return incident.Workload{APIVersion: owner.APIVersion, Kind: "Deployment", Name: name}
		}
	}
	return incident.Workload{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID}
}
