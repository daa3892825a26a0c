package audit

import (
	"context"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	"k8s.io/client-go/tools/pager"
)

// ReadCluster checks the workloads of a cluster. It needs permission to list them.
func (a *Audit) ReadCluster(ctx context.Context, client appsclient.AppsV1Interface) {
	namespaces := a.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{metav1.NamespaceAll}
	}
	for _, namespace := range namespaces {
		for _, kind := range kinds {
			resource := strings.ToLower(kind) + "s"
			list := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
				return client.RESTClient().Get().Namespace(namespace).Resource(resource).
					VersionedParams(&opts, scheme.ParameterCodec).Do(ctx).Get()
			})
			list.PageBufferSize = 1
			err := list.EachListItem(ctx, metav1.ListOptions{}, func(obj runtime.Object) error {
				meta := obj.(metav1.Object)
				a.check(Finding{Kind: kind, Namespace: meta.GetNamespace(), Name: meta.GetName()}, templateOf(obj))
				return nil
			})
			if err != nil {
				a.fail("listing %s: %v", resource, err)
			}
		}
	}
}

func templateOf(workload runtime.Object) *corev1.PodTemplateSpec {
	switch w := workload.(type) {
	case *appsv1.Deployment:
		return &w.Spec.Template
	case *appsv1.StatefulSet:
		return &w.Spec.Template
	default:
		return &w.(*appsv1.DaemonSet).Spec.Template
	}
}
