//go:build e2e

package e2e

import (
	"strings"
	"testing"
)

func TestDeployAndUndeploy(t *testing.T) {
	_, source := newNamespace(t)
	op := deploy(t, "config/default", managerImage, nil)
	wantCeiling := func(t *testing.T, want string) {
		for _, pod := range op.current {
			if got := op.awaitLog(t, "Shutdown limits", pod).Ceiling; got != want {
				t.Errorf("%s has a ceiling of %s, want %s", pod, got, want)
			}
		}
	}

	t.Run("works on a bare cluster", func(t *testing.T) {
		awaitWebhook(t, source)
		op.awaitLeader(t)
		wantCeiling(t, "9s")
		if out := run(t, "kubectl", "-n", operatorNamespace, "exec", op.current[0], "--", "/manager", "--version"); !strings.HasPrefix(out, "lastcall ") {
			t.Errorf("--version printed %q", out)
		}
	})

	t.Run("the ceiling follows terminationGracePeriodSeconds", func(t *testing.T) {
		op.apply(t, "test/e2e/testdata/grace", managerImage)
		wantCeiling(t, "24s")
	})

	t.Run("undeploy leaves nothing", func(t *testing.T) {
		ours := func() (names []string) {
			const kinds = "validatingwebhookconfigurations,mutatingwebhookconfigurations,clusterroles,clusterrolebindings,namespaces"
			for name := range strings.FieldsSeq(run(t, "kubectl", "get", kinds, "-o", "name")) {
				if strings.Contains(name, "/lastcall-") && !strings.Contains(name, "/lastcall-e2e-") {
					names = append(names, name)
				}
			}
			return names
		}
		if before := ours(); !strings.Contains(strings.Join(before, " "), "validatingwebhookconfiguration") {
			t.Fatalf("there is no webhook to remove among %v", before)
		}
		run(t, "make", "undeploy")
		if left := ours(); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
}
