//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/traffic"
)

// The Makefile builds these.
const (
	managerImage = "e2e.test/manager:e2e"
	fixtureImage = "e2e.test/fixture:e2e"
)

// patience bounds every wait. It is long because only a failing test spends it.
const patience = 3 * time.Minute

var (
	config *rest.Config
	kube   kubernetes.Interface
)

func TestMain(m *testing.M) {
	if err := connect(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

// connect points the tests, make and kubectl at E2E_KUBECONFIG, and nowhere else.
func connect() error {
	if os.Getenv("E2E_KUBECONFIG") == "" {
		return errors.New("E2E_KUBECONFIG is not set, and the current context is never used: run `make test-e2e`")
	}
	path, err := filepath.Abs(os.Getenv("E2E_KUBECONFIG"))
	if err != nil {
		return err
	}
	// Unlike the usual loaders, this one does not fall back on the cluster that we may be running in.
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err == nil {
		config, err = clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	}
	if err != nil {
		return fmt.Errorf("E2E_KUBECONFIG: %w", err)
	}
	config.QPS = -1
	if kube, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	gomod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return err
	}
	return errors.Join(os.Setenv("KUBECONFIG", path), os.Chdir(filepath.Dir(strings.TrimSpace(string(gomod)))))
}

// run runs a command in the module's root. It also works in a cleanup.
func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// eventually retries check until it returns nil.
func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(250 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

// newNamespace returns a namespace that accepts Pods, and a source of traffic in it.
func newNamespace(t *testing.T) (string, *traffic.Source) {
	t.Helper()
	ns, err := kube.CoreV1().Namespaces().Create(t.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "lastcall-e2e-"}}, metav1.CreateOptions{})
	expect.NoError(t, err)
	t.Cleanup(func() {
		expect.NoError(t, kube.CoreV1().Namespaces().Delete(context.Background(), ns.Name, metav1.DeleteOptions{}))
	})
	eventually(t, "the default service account", func() error {
		_, err := kube.CoreV1().ServiceAccounts(ns.Name).Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
	source, err := traffic.New(config, ns.Name)
	expect.NoError(t, err)
	return ns.Name, source
}
