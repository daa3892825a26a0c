// Command operator is a kubebuilder main.go after the short diff in
// docs/adopting.md, cut down to the lines that the tutorial shows.
package main

import (
	"context"
	"flag"
	"os"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/slack"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

var setupLog = ctrl.Log.WithName("setup")

func main() {
	var webhookPort int
	flag.IntVar(&webhookPort, "webhook-port", 9443, "Port the webhook server listens on.")
	certDir := flag.String("webhook-cert-path", "", "The directory that contains the webhook certificate.")
	flag.Parse()
	ctrl.SetLogger(zap.New())

	webhookServerOptions := webhookserver.Options{
		Port:    webhookPort,
		CertDir: *certDir,
	}
	webhookServer := webhookserver.New(webhookServerOptions)

	mgr, err := manager.New(ctrl.GetConfigOrDie(), ctrl.Options{
		WebhookServer: webhookServer,
		Metrics:       metricsserver.Options{BindAddress: "0"},
	}, manager.Options{})
	must(err)
	mgr.GetWebhookServer().Register("/validate", &admission.Webhook{
		Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response { return admission.Allowed("") }),
	})

	sink, err := slack.New(slack.Options{WebhookURL: os.Getenv("SLACK_WEBHOOK_URL")})
	must(err)
	alerts, err := flush.NewQueue("orders-alerts", sink, flush.QueueOptions{})
	must(err)
	must(mgr.Add(alerts))
	must(mgr.Add(flush.OnFailure(func(_ context.Context, cause error) {
		_ = alerts.Send("orders-operator is stopping: " + cause.Error()) // The queue logs a refusal.
	})))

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
