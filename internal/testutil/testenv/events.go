package testenv

import (
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// AllowEvents lets a user apply the verbs to the Events of one API group in a
// namespace, and waits until that is in force.
func AllowEvents(tb testing.TB, user, namespace, group string, verbs ...string) {
	tb.Helper()
	admin, meta := kubernetes.NewForConfigOrDie(Config(tb)), metav1.ObjectMeta{Name: "events"}
	_, err := admin.RbacV1().Roles(namespace).Create(tb.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{group}, Resources: []string{"events"}, Verbs: verbs},
	}}, metav1.CreateOptions{})
	expect.NoError(tb, err)
	_, err = admin.RbacV1().RoleBindings(namespace).Create(tb.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: user}},
	}, metav1.CreateOptions{})
	expect.NoError(tb, err)

	question := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Group: group, Resource: "events", Verb: verbs[0]},
	}}
	expect.Eventually(tb, "the role to apply", func() bool {
		answer, err := admin.AuthorizationV1().SubjectAccessReviews().Create(tb.Context(), question, metav1.CreateOptions{})
		return err == nil && answer.Status.Allowed
	})
}
