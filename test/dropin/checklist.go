package main

import (
	"context"
	"errors"
	"net"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/flush"
	lastcall "github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/serve"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

// runChecklist is the operator in short.go after every step of the guide's checklist.
func runChecklist(s settings, shutdown lastcall.Options) error {
	webhookOptions := webhookserver.Options{Host: "127.0.0.1", Port: s.webhookPort, CertDir: s.certDir}
	webhookOptions.WaitForCert = true
	webhookServer := webhookserver.New(webhookOptions)
	options := managerOptions(s, webhookServer)
	options.LeaderElectionReleaseOnCancel = true
	mgr, err := lastcall.New(ctrl.GetConfigOrDie(), options, shutdown)
	if err != nil {
		return err
	}
	n, err := newNotifier(s, mgr)
	if err != nil {
		return err
	}

	certDir := webhookServer.Options().CertDir

	mux := http.NewServeMux()
	mux.HandleFunc("POST /alerts/{name}", func(w http.ResponseWriter, r *http.Request) {
		go n.notify(context.Background(), r.PathValue("name")) //nolint:errcheck // Nobody reads its error.
		w.WriteHeader(http.StatusAccepted)
	})
	httpServer := &http.Server{Addr: s.httpAddr, Handler: mux}

	listener, err := net.Listen("tcp", s.grpcAddr)
	if err != nil {
		return err
	}
	grpcServer := newGRPCServer()

	closeJournal := flush.ShutdownFunc(func(context.Context) error { return n.sent.Close() })

	if err := errors.Join(
		ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(lastcall.FinishInFlight(n)),
		addWebhook(mgr, certDir),
		mgr.AddReadyzCheck("webhook", mgr.GetWebhookServer().StartedChecker()),
		mgr.Add(serve.HTTP("alerts", httpServer, nil)),
		mgr.Add(serve.GRPC("grpc", grpcServer, listener)),
		mgr.Add(flush.NewRunnable("journal", flush.AfterFlush(closeJournal))),
	); err != nil {
		return err
	}

	return mgr.Start(lastcall.SetupSignalHandler())
}
