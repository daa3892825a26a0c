package audit

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
)

// ReadCluster checks the workloads of a cluster. It needs permission to list them.
// It returns an error only if it cannot reach the cluster at all.
func (a *Audit) ReadCluster(ctx context.Context, cfg *rest.Config) error {
	typed, err := kubernetes.NewForConfig(cfg)
	if err != nil {
		return err
	}
	if _, err := typed.Discovery().ServerVersion(); err != nil {
		return err
	}
	client, err := dynamic.NewForConfig(cfg)
	if err != nil {
		return err
	}
	namespaces := a.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	for _, kind := range kinds {
		if kind.isAddOn() && !serves(typed, kind) {
			continue
		}
		for _, namespace := range namespaces {
			if err := a.readList(ctx, client.Resource(kind.resource()).Namespace(namespace), kind); err != nil {
				a.fail("listing %s: %v", kind.resource().Resource, err)
			}
		}
	}
	// A list in a namespace that does not exist is just empty.
	for _, namespace := range a.unseenNamespaces() {
		if _, err := typed.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); err != nil {
			a.fail("found no workload in namespace %q: %v", namespace, err)
		}
	}
	return nil
}

// serves reports whether the cluster may have a kind. A list cannot tell, because
// a missing permission is refused before a missing kind.
func serves(client kubernetes.Interface, kind workloadKind) bool {
	list, err := client.Discovery().ServerResourcesForGroupVersion(kind.GroupVersion().String())
	if err != nil {
		return !apierrors.IsNotFound(err)
	}
	return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind })
}

func (a *Audit) readList(ctx context.Context, client dynamic.ResourceInterface, kind workloadKind) error {
	list := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, opts)
	})
	list.PageBufferSize = 1
	return list.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		object := item.(*unstructured.Unstructured)
		a.see(object.GetNamespace())
		if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
			if _, isChecked := kindOf(owner.APIVersion, owner.Kind); isChecked {
				return nil // The owner's template is the one to change.
			}
		}
		fields, found, err := unstructured.NestedMap(object.Object, kind.template...)
		if !found || err != nil {
			return err // A Rollout can refer to a Deployment's template.
		}
		var template corev1.PodTemplateSpec
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &template); err != nil {
			return err
		}
		a.check(Finding{Kind: kind.Kind, Namespace: object.GetNamespace(), Name: object.GetName()}, &template)
		return nil
	})
}
