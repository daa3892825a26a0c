package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	lastcall "github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/serve"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

// runShortDiff is the operator after the short diff alone. Its own servers are
// outside the shutdown, unless serveHTTP is set.
func runShortDiff(s settings) error {
	webhookServer := webhookserver.New(webhookserver.Options{Host: "127.0.0.1", Port: s.webhookPort, CertDir: s.certDir})
	options := managerOptions(s, webhookServer)
	mgr, err := lastcall.New(ctrl.GetConfigOrDie(), options, lastcall.Options{})
	if err != nil {
		return err
	}
	n, err := newNotifier(s, mgr)
	if err != nil {
		return err
	}

	// This cast now fails. Without the check, it would panic.
	certDir := s.certDir
	if server, ok := options.WebhookServer.(*webhook.DefaultServer); ok {
		certDir = server.Options.CertDir
	}

	mux := http.NewServeMux()
	mux.HandleFunc("POST /alerts/{name}", func(w http.ResponseWriter, r *http.Request) {
		alert := r.PathValue("name")
		go n.notify(context.Background(), alert) //nolint:errcheck // Nobody reads its error.
		w.WriteHeader(http.StatusAccepted)
	})
	httpServer := &http.Server{Addr: s.httpAddr, Handler: mux}
	if !s.serveHTTP {
		go func() { ctrl.Log.Error(httpServer.ListenAndServe(), "The HTTP server has stopped") }()
	} else if err := mgr.Add(serve.HTTP("alerts", httpServer, nil)); err != nil {
		return err
	}

	if err := errors.Join(
		ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(n),
		addWebhook(mgr, certDir),
		mgr.AddReadyzCheck("ping", healthz.Ping),
		mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			listener, err := net.Listen("tcp", s.grpcAddr)
			if err != nil {
				return err
			}
			grpcServer := newGRPCServer()
			context.AfterFunc(ctx, grpcServer.GracefulStop)
			return grpcServer.Serve(listener)
		})),
	); err != nil {
		return err
	}

	// The operator's own delay, for the Service to stop sending it requests.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	context.AfterFunc(lastcall.SetupSignalHandler(), func() { time.AfterFunc(time.Second, cancel) })

	return errors.Join(mgr.Start(ctx), n.sent.Close())
}
