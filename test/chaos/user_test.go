//go:build unix

package chaos

import (
	"strings"
	"sync"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

// addingUser keeps parallel tests apart, because envtest's certificate authority
// is not safe for concurrent use.
var addingUser sync.Mutex

// storeUser returns the kubeconfig of a user who has just the verbs that the first
// release asked for. An upgrade must need no new permission.
func storeUser(t *testing.T) []byte {
	addingUser.Lock()
	defer addingUser.Unlock()
	meta := metav1.ObjectMeta{GenerateName: strings.ToLower(t.Name())}
	rbac := kubernetes.NewForConfigOrDie(testenv.Config(t)).RbacV1()
	name := expect.Must(rbac.ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"create", "get", "list", "delete"}},
	}}, metav1.CreateOptions{})).Name
	expect.Must(rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: name},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: name}},
	}, metav1.CreateOptions{}))

	user := testenv.User(t, name)
	secrets := kubernetes.NewForConfigOrDie(user.Config()).CoreV1().Secrets("default")
	expect.Eventually(t, "the role to take effect", func() bool {
		_, err := secrets.List(t.Context(), metav1.ListOptions{})
		return err == nil
	})
	return expect.Must(user.KubeConfig())
}
