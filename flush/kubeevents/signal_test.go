package kubeevents_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	ctrl "sigs.k8s.io/controller-runtime"
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/kubeevents"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
	"github.com/lastcall-k8s/lastcall/manager"
)

// childNamespace makes the test binary an operator that records Events there.
const childNamespace = "KUBEEVENTS_TEST_NAMESPACE"

func runOperator(namespace string) error {
	ctrl.SetLogger(funcr.New(func(_, line string) { fmt.Fprintln(os.Stderr, line) }, funcr.Options{}))
	cfg := ctrl.GetConfigOrDie()
	cfg.QPS, cfg.Burst = 5, 10 // client-go's default, under which 200 would take 38 s
	mgr, err := manager.New(cfg, ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}}, manager.Options{})
	if err != nil {
		return err
	}
	r, err := kubeevents.NewRecorder(mgr.GetConfig(), mgr.GetScheme(), controller, flush.QueueOptions{})
	if err != nil {
		return err
	}
	if err := mgr.Add(r); err != nil {
		return err
	}
	if err := mgr.Add(crmanager.RunnableFunc(func(ctx context.Context) error {
		for i := range 200 {
			warn(r, pod(namespace, "web"), fmt.Sprint(i))
		}
		fmt.Println("recorded")
		<-ctx.Done()
		for range 1000 {
			warn(r, pod(namespace, "web"), "during the drain")
		}
		return nil
	})); err != nil {
		return err
	}
	return mgr.Start(manager.SetupSignalHandler())
}

func TestEventsRecordedJustBeforeSIGTERMArrive(t *testing.T) {
	ns := testenv.Namespace(t)
	kubeconfig, err := testenv.User(t, "operator", "system:masters").KubeConfig()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err != nil || os.WriteFile(path, kubeconfig, 0o600) != nil {
		t.Fatal("writing the kubeconfig:", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var log strings.Builder
	child := exec.CommandContext(ctx, os.Args[0])
	child.Env, child.Stderr = []string{childNamespace + "=" + ns, "KUBECONFIG=" + path, "GORACE=atexit_sleep_ms=0"}, &log
	out, err := child.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	if bufio.NewScanner(out).Scan() {
		if err := child.Process.Signal(syscall.SIGTERM); err != nil {
			t.Error(err)
		}
	}
	if err := child.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &log)
	}
	if got := counts(t, ns); len(got) != 201 || got["during the drain"] != 1000 {
		t.Errorf("got %d of 201 Events, and a series of %d\n%s", len(got), got["during the drain"], &log)
	}
}
