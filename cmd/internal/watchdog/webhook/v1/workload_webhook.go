// Package v1 warns about apps/v1 workloads that leave themselves no time to
// shut down. It never refuses one.
package v1

import (
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/warning"
)

// +kubebuilder:webhook:path=/validate-apps-v1-deployment,mutating=false,failurePolicy=ignore,sideEffects=None,groups=apps,resources=deployments,verbs=create;update,versions=v1,name=vdeployment-v1.lastcall-k8s.github.io,admissionReviewVersions=v1,timeoutSeconds=5
// +kubebuilder:webhook:path=/validate-apps-v1-statefulset,mutating=false,failurePolicy=ignore,sideEffects=None,groups=apps,resources=statefulsets,verbs=create;update,versions=v1,name=vstatefulset-v1.lastcall-k8s.github.io,admissionReviewVersions=v1,timeoutSeconds=5
// +kubebuilder:webhook:path=/validate-apps-v1-daemonset,mutating=false,failurePolicy=ignore,sideEffects=None,groups=apps,resources=daemonsets,verbs=create;update,versions=v1,name=vdaemonset-v1.lastcall-k8s.github.io,admissionReviewVersions=v1,timeoutSeconds=5

// SetupWorkloadWebhooksWithManager registers the webhooks for Deployments,
// StatefulSets and DaemonSets. They warn only in the given namespaces, or
// everywhere if there are none.
func SetupWorkloadWebhooksWithManager(mgr ctrl.Manager, namespaces []string) error {
	return errors.Join(
		setup(mgr, namespaces, &appsv1.Deployment{}, func(w *appsv1.Deployment) *corev1.PodTemplateSpec { return &w.Spec.Template }),
		setup(mgr, namespaces, &appsv1.StatefulSet{}, func(w *appsv1.StatefulSet) *corev1.PodTemplateSpec { return &w.Spec.Template }),
		setup(mgr, namespaces, &appsv1.DaemonSet{}, func(w *appsv1.DaemonSet) *corev1.PodTemplateSpec { return &w.Spec.Template }),
	)
}

func setup[T client.Object](mgr ctrl.Manager, namespaces []string, kind T, template func(T) *corev1.PodTemplateSpec) error {
	return ctrl.NewWebhookManagedBy(mgr, kind).WithValidator(validator[T]{namespaces, template}).Complete()
}

type validator[T client.Object] struct {
	namespaces []string
	template   func(T) *corev1.PodTemplateSpec
}

func (v validator[T]) ValidateCreate(_ context.Context, workload T) (admission.Warnings, error) {
	if len(v.namespaces) > 0 && !slices.Contains(v.namespaces, workload.GetNamespace()) {
		return nil, nil
	}
	return warning.For(v.template(workload)), nil
}

func (v validator[T]) ValidateUpdate(ctx context.Context, _, workload T) (admission.Warnings, error) {
	return v.ValidateCreate(ctx, workload)
}

func (validator[T]) ValidateDelete(context.Context, T) (admission.Warnings, error) { return nil, nil }
