// Command manager is the shutdown watchdog: an operator that reports containers
// that do not stop cleanly. See docs/watchdog.md.
//
// It is a kubebuilder main.go. What lastcall changes is marked "lastcall:".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"

	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // for kubeconfigs that use OIDC
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/controller"
	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/destination"
	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/relay"
	webhookv1 "github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/webhook/v1"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
	// +kubebuilder:scaffold:imports
)

// version is set with -ldflags "-X main.version=...".
var version string

func main() {
	var opts options
	opts.bindFlags(flag.CommandLine)
	flag.Parse()
	if opts.version {
		fmt.Println("lastcall", buildVersion())
		return
	}
	ctrl.SetLogger(zap.New(zap.UseFlagOptions(&opts.zap)))
	if opts.audit {
		os.Exit(runAudit(context.Background(), &opts, flag.CommandLine))
	}

	// lastcall: its signal handler, for which a repeated SIGTERM is harmless.
	if err := run(manager.SetupSignalHandler(), &opts); err != nil {
		ctrl.Log.WithName("setup").Error(err, "Exiting with an error")
		os.Exit(1)
	}
}

func run(ctx context.Context, opts *options) error {
	if err := opts.complete(flag.Args()); err != nil {
		return err
	}
	debug.SetMemoryLimit(opts.memoryLimit)
	cfg, err := ctrl.GetConfig()
	if err != nil {
		return err
	}

	// lastcall: its manager and its webhook server, in place of the stock ones.
	mgr, err := manager.New(cfg, ctrl.Options{
		Scheme:                        clientgoscheme.Scheme,
		Cache:                         controller.CacheOptions(opts.namespaces),
		Metrics:                       opts.metricsServer(),
		WebhookServer:                 webhookserver.New(opts.webhookServer()),
		HealthProbeBindAddress:        opts.probeAddr,
		LeaderElection:                opts.leaderElect,
		LeaderElectionID:              "lastcall-watchdog",
		LeaderElectionNamespace:       opts.leaderNamespace,
		LeaderElectionReleaseOnCancel: true,
	}, opts.shutdown)
	if err != nil {
		return err
	}

	// lastcall: each destination is a flush.Queue that is added to the manager.
	destinations, err := destination.New(mgr, &opts.destinations, opts.leaderNamespace)
	if err != nil {
		return err
	}
	reports := relay.New(destinations, opts.leaderElect, ctrl.Log.WithName("watchdog"))
	watchdog := &controller.PodWatchdog{Found: reports.Add}
	err = errors.Join(watchdog.SetupWithManager(ctx, mgr), reports.SetupWithManager(mgr), mgr.AddHealthzCheck("healthz", healthz.Ping))
	if opts.webhooks {
		err = errors.Join(err,
			webhookv1.SetupWorkloadWebhooksWithManager(mgr, opts.namespaces),
			mgr.AddReadyzCheck("webhook", mgr.GetWebhookServer().StartedChecker()))
	}
	if opts.certKeeper != nil {
		err = errors.Join(err, opts.certKeeper.SetupWithManager(mgr))
	}
	// +kubebuilder:scaffold:builder
	if err != nil {
		return err
	}

	// lastcall: Start drains, flushes and reports. Nothing runs after it.
	ctrl.Log.WithName("setup").Info("Starting manager", "version", buildVersion(), "webhook", opts.webhooks)
	return mgr.Start(ctx)
}
