// Package testenv starts an embedded control plane for tests.
package testenv

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

var (
	// A loaded machine needs more than envtest's 20 s.
	env     = &envtest.Environment{UseExistingCluster: new(false), ControlPlaneStartTimeout: 3 * time.Minute, ControlPlaneStopTimeout: time.Minute}
	started bool
	start   = sync.OnceValues(func() (*rest.Config, error) {
		if os.Getenv("KUBEBUILDER_ASSETS") == "" {
			return nil, errors.New("KUBEBUILDER_ASSETS is not set: run the tests with `make test`")
		}
		cfg, err := env.Start()
		started = err == nil
		return cfg, err
	})
)

// Run runs a package's tests, stops the control plane if one of them started
// it, and returns the exit code. Call it from TestMain.
func Run(m *testing.M) int {
	code := m.Run()
	if started {
		if err := env.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, "stopping the control plane:", err)
			return 1
		}
	}
	return code
}

// Config returns an administrator's configuration for the package's control
// plane, which the first call starts.
func Config(tb testing.TB) *rest.Config {
	tb.Helper()
	cfg, err := start()
	if err != nil {
		tb.Fatalf("starting the control plane: %v", err)
	}
	return rest.CopyConfig(cfg)
}

// Namespace creates a namespace for one test and returns its name.
func Namespace(tb testing.TB) string {
	tb.Helper()
	ns, err := kubernetes.NewForConfigOrDie(Config(tb)).CoreV1().Namespaces().Create(tb.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	if err != nil {
		tb.Fatalf("creating a namespace: %v", err)
	}
	return ns.Name
}

// addingUser guards envtest's certificate authority, which parallel tests share.
var addingUser sync.Mutex

// User adds a user, who has no permission beyond those of its groups.
func User(tb testing.TB, name string, groups ...string) *envtest.AuthenticatedUser {
	tb.Helper()
	addingUser.Lock()
	defer addingUser.Unlock()
	user, err := env.AddUser(envtest.User{Name: name, Groups: groups}, Config(tb))
	if err != nil {
		tb.Fatalf("adding user %s: %v", name, err)
	}
	return user
}
