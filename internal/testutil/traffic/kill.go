package traffic

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Kill creates a Pod and makes the writes that a kubelet makes when it kills the
// container at the end of the grace period. Nothing runs, and nothing is left.
func (s *Source) Kill(ctx context.Context, name string) error {
	pods := s.client.CoreV1().Pods(s.namespace)
	// Only a Pod with a node is deleted gracefully. Each gets its own, because a
	// node that has been missing for a while has its Pods collected.
	if _, err := pods.Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{NodeName: "absent-" + name, Containers: []corev1.Container{{Name: "app", Image: "e2e.test/none"}}},
	}, metav1.CreateOptions{}); err != nil {
		return err
	}
	if err := pods.Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	deadline := time.Now().Add(corev1.DefaultTerminationGracePeriodSeconds * time.Second)
	status := fmt.Appendf(nil, `{"status": {"containerStatuses": [{"name": "app",
		"state": {"terminated": {"exitCode": 137, "reason": "Error", "finishedAt": %q}}}]}}`, deadline.Format(time.RFC3339))
	if _, err := pods.Patch(ctx, name, types.MergePatchType, status, metav1.PatchOptions{}, "status"); err != nil {
		return err
	}
	return pods.Delete(ctx, name, *metav1.NewDeleteOptions(0))
}
