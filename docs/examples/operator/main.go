// Command operator is what lastcall leaves of a kubebuilder main.go, cut down to
// the lines that docs/adopting.md talks about.
package main

import (
	"flag"
	"os"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/kubeevents"
	"github.com/lastcall-k8s/lastcall/flush/slack"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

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
		WebhookServer:                 webhookServer,
		LeaderElectionReleaseOnCancel: true,
	}, manager.Options{})
	must(err)

	sink, err := slack.New(slack.Options{WebhookURL: os.Getenv("SLACK_WEBHOOK_URL")})
	must(err)
	alerts, err := flush.NewQueue("alerts", sink, flush.QueueOptions{})
	must(err)
	must(mgr.Add(alerts))

	recorder, err := kubeevents.NewRecorder(mgr.GetConfig(), mgr.GetScheme(), "order-controller", flush.QueueOptions{})
	must(err)
	must(mgr.Add(recorder))

	if err := mgr.Start(manager.SetupSignalHandler()); err != nil {
		must(err)
	}
}

func must(err error) {
	if err != nil {
		ctrl.Log.Error(err, "Exiting")
		os.Exit(1)
	}
}
