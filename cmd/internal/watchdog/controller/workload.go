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

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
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

// owner is the controller of some Pods, or a Pod that has none.
type owner struct {
	namespace string
	incident.Workload
}

func ownerOf(pod *corev1.Pod) owner {
	ref := metav1.GetControllerOfNoCopy(pod)
	if ref == nil || ref.APIVersion == "v1" && ref.Kind == "Node" { // A Node owns its static Pods.
		return owner{pod.Namespace, incident.Workload{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}}
	}
	return owner{pod.Namespace, referredTo(ref)}
}

func referredTo(ref *metav1.OwnerReference) incident.Workload {
	return incident.Workload{APIVersion: ref.APIVersion, Kind: ref.Kind, Name: ref.Name, UID: ref.UID}
}

// workload returns the Deployment or CronJob above the owner, or else the owner
// itself. templateHash is the label of that name on one of its Pods, if known.
func (o owner) workload(ctx context.Context, cache client.Reader, templateHash string) incident.Workload {
	kind := schema.FromAPIVersionAndKind(o.APIVersion, o.Kind)
	if !slices.Contains(intermediaries, kind) {
		return o.Workload
	}
	between := metadataOf(kind)
	if err := cache.Get(ctx, client.ObjectKey{Namespace: o.namespace, Name: o.Name}, between); err == nil && between.UID == o.UID {
		if above := metav1.GetControllerOfNoCopy(between); above != nil {
			return referredTo(above)
		}
	} else if name, ok := strings.CutSuffix(o.Name, "-"+templateHash); ok && kind == replicaSet {
		// Deleting a Deployment removes its ReplicaSets before their Pods stop.
		return incident.Workload{APIVersion: o.APIVersion, Kind: "Deployment", Name: name}
	}
	return o.Workload
}

func workloadOf(ctx context.Context, cache client.Reader, pod *corev1.Pod) incident.Workload {
	return ownerOf(pod).workload(ctx, cache, pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
}
