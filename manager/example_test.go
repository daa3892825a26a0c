package manager_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/manager"
)

func ExampleNew() {
	var shutdown manager.Options
	shutdown.BindFlags(flag.CommandLine)
	flag.Parse()

	mgr, err := manager.New(ctrl.GetConfigOrDie(), ctrl.Options{
		LeaderElection:                true,
		LeaderElectionID:              "orders.example.com",
		LeaderElectionReleaseOnCancel: true,
	}, shutdown)
	if err != nil {
		log.Fatal(err)
	}
	saveUsage := flush.ShutdownFunc(func(context.Context) error { return nil })
	if err := mgr.Add(flush.NewRunnable("usage", saveUsage)); err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(manager.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

// These options give the quickest hand-over from one leader to the next.
func ExampleNew_handOver() {
	mgr, err := manager.New(ctrl.GetConfigOrDie(), ctrl.Options{
		LeaderElection:                true,
		LeaderElectionID:              "orders.example.com",
		LeaderElectionReleaseOnCancel: true,
		Controller:                    config.Controller{EnableWarmup: new(true)},
	}, manager.Options{})
	if err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(manager.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

func ExampleManager_Report() {
	opts := ctrl.Options{}
	opts.Metrics.BindAddress = "0"
	mgr, err := manager.New(&rest.Config{}, opts, manager.Options{GracePeriod: 400 * time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	tooSlow := flush.ShutdownFunc(func(ctx context.Context) error {
		<-ctx.Done()
		return nil
	})
	if err := mgr.Add(flush.NewRunnable("usage", tooSlow)); err != nil {
		log.Fatal(err)
	}

	ctx, signal := context.WithCancel(context.Background())
	signal()
	fmt.Println(errors.Is(mgr.Start(ctx), flush.ErrCeilingExceeded))
	worst := mgr.Report().Participants[0]
	fmt.Println(worst.Kind, worst.Name, worst.Outcome)
	// Output:
	// true
	// hook usage overran
}

func ExampleFinishInFlight() {
	mgr, err := manager.New(ctrl.GetConfigOrDie(), ctrl.Options{}, manager.Options{})
	if err != nil {
		log.Fatal(err)
	}
	backUp := reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
		return ctrl.Result{}, nil // work that is costly to repeat
	})
	if err := ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(manager.FinishInFlight(backUp)); err != nil {
		log.Fatal(err)
	}
}

// A reconcile that the signal cancelled has not failed, and need raise no alert.
func Example_cancelledReconcile() {
	report := func(ctx context.Context, err error) {
		if errors.Is(context.Cause(ctx), manager.ErrShuttingDown) {
			return // the next leader does it again
		}
		fmt.Println("alert:", err)
	}
	report(context.Background(), errors.New("the backup failed"))
	// Output: alert: the backup failed
}
