// Command operator is a kubebuilder main.go after the short diff in
// docs/adopting.md, cut down to the lines that the guide shows.
package main

import (
	"flag"
	"os"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/slack"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

var setupLog = ctrl.Log.WithName("setup")

func main() {
	var webhookPort int
	flag.IntVar(&webhookPort, "webhook-port", 9443, "Port the webhook server listens on.")
	flag.Parse()
	ctrl.SetLogger(zap.New())

	webhookServerOptions := webhookserver.Options{
		Port: webhookPort,
	}
	webhookServer := webhookserver.New(webhookServerOptions)

	mgr, err := manager.New(ctrl.GetConfigOrDie(), ctrl.Options{
		WebhookServer: webhookServer,
	}, manager.Options{})
	must(err)

	sink, err := slack.New(slack.Options{WebhookURL: os.Getenv("SLACK_WEBHOOK_URL")})
	must(err)
	alerts, err := flush.NewQueue("alerts", sink, flush.QueueOptions{})
	must(err)
	must(mgr.Add(alerts))

	if err := mgr.Start(manager.SetupSignalHandler()); err != nil {
		setupLog.Error(err, "Failed to run the manager")
		os.Exit(1)
	}
}

func must(err error) {
	if err != nil {
		setupLog.Error(err, "Failed to set up")
		os.Exit(1)
	}
}
