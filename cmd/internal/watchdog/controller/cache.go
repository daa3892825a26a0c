package controller

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/lastcall-k8s/lastcall/cmd/internal/shell"
	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/internal/podspec"
)

// pageSize is how many whole objects a list holds in memory at once.
const pageSize = 250

// CacheOptions makes a cache of the given namespaces, or of all if there are
// none, that keeps only what a [PodWatchdog] reads.
func CacheOptions(namespaces []string) cache.Options {
	opts := cache.Options{
		DefaultTransform: func(obj any) (any, error) { trim(obj); return obj, nil },
		NewInformer: func(lw toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			source := toolscache.ToListerWatcherWithContext(lw)
			return toolscache.NewSharedIndexInformer(&toolscache.ListWatch{
				WatchFuncWithContext: source.WatchWithContext,
				ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
					return listTrimmed(ctx, source)
				},
			}, kind, resync, indexers)
		},
	}
	if len(namespaces) > 0 {
		opts.DefaultNamespaces = map[string]cache.Config{}
		for _, name := range namespaces {
			opts.DefaultNamespaces[name] = cache.Config{}
		}
	}
	return opts
}

// listTrimmed trims each page as it arrives. Where the API server cannot stream
// a list, an informer would hold every whole object before it transformed any.
func listTrimmed(ctx context.Context, source toolscache.ListerWithContext) (runtime.Object, error) {
	all := &metainternalversion.List{}
	for opts := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := source.ListWithContext(ctx, opts)
		if err != nil {
			return nil, err
		}
		items, err := meta.ExtractListWithAlloc(page)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			trim(item)
		}
		position := page.(metav1.ListInterface)
		all.Items, all.ResourceVersion = append(all.Items, items...), position.GetResourceVersion()
		if opts.Continue = position.GetContinue(); opts.Continue == "" {
			return all, nil
		}
	}
}

// trim empties an object in place. Trimming twice changes nothing more.
func trim(obj any) {
	switch obj := obj.(type) {
	case *corev1.Pod:
		*obj = trimmedPod(obj)
	case *metav1.PartialObjectMetadata:
		obj.ObjectMeta = nameAndController(obj)
	}
}

func nameAndController(obj metav1.Object) metav1.ObjectMeta {
	kept := metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion()}
	if owner := metav1.GetControllerOfNoCopy(obj); owner != nil {
		kept.OwnerReferences = []metav1.OwnerReference{*owner}
	}
	return kept
}

// trimmedPod keeps more than a name and an owner only for a Pod that is being
// deleted or has a suspect container. The event that shows either brings the
// whole Pod again.
func trimmedPod(pod *corev1.Pod) corev1.Pod {
	kept := corev1.Pod{ObjectMeta: nameAndController(pod)}
	kept.DeletionTimestamp, kept.DeletionGracePeriodSeconds = pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds
	deleted := pod.DeletionTimestamp != nil
	kept.Status.InitContainerStatuses = trimmedStatuses(pod.Status.InitContainerStatuses, deleted)
	kept.Status.ContainerStatuses = trimmedStatuses(pod.Status.ContainerStatuses, deleted)
	if kept.Status.InitContainerStatuses != nil || kept.Status.ContainerStatuses != nil {
		kept.Labels = only(pod.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
		kept.Annotations = only(pod.Annotations, incident.MuteAnnotation)
		kept.Spec.TerminationGracePeriodSeconds = pod.Spec.TerminationGracePeriodSeconds
		kept.Spec.Containers = preStopHooks(pod)
	}
	return kept
}

// preStopHooks returns the containers that have one, with only the time that it sleeps.
func preStopHooks(pod *corev1.Pod) (kept []corev1.Container) {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if podspec.PreStop(&c) != nil {
			sleep := &corev1.SleepAction{Seconds: int64(shell.PreStopSleep(&c) / time.Second)}
			kept = append(kept, corev1.Container{Name: c.Name, Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: sleep}}})
		}
	}
	return kept
}

func only(all map[string]string, key string) map[string]string {
	if value, ok := all[key]; ok {
		return map[string]string{key: value}
	}
	return nil
}

func trimmedStatuses(statuses []corev1.ContainerStatus, deleted bool) (kept []corev1.ContainerStatus) {
	for _, status := range statuses {
		now, before := suspect(status.State), suspect(status.LastTerminationState)
		if deleted {
			now = corev1.ContainerState{Running: status.State.Running, Terminated: status.State.Terminated}
		}
		if now != (corev1.ContainerState{}) || before.Terminated != nil {
			kept = append(kept, corev1.ContainerStatus{Name: status.Name, State: now, LastTerminationState: before})
		}
	}
	return kept
}

func suspect(state corev1.ContainerState) corev1.ContainerState {
	if state.Terminated == nil || !incident.Suspect(state.Terminated) {
		return corev1.ContainerState{}
	}
	return corev1.ContainerState{Terminated: state.Terminated}
}
