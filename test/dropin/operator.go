package main

// This file holds the parts of the operator that adopting lastcall does not change.

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/cert"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

const (
	operatorName = "notifier"
	// admittedWarning tells a client that the webhook saw its request.
	admittedWarning = "admitted by the notifier"
	// reconciledLabel marks a ConfigMap for which an Event was recorded.
	reconciledLabel = "reconciled"
)

func managerOptions(s settings, server webhook.Server) ctrl.Options {
	return ctrl.Options{
		WebhookServer:           server,
		HealthProbeBindAddress:  s.probeAddr,
		Metrics:                 metricsserver.Options{BindAddress: "0"},
		Cache:                   cache.Options{DefaultNamespaces: map[string]cache.Config{s.namespace: {}}},
		LeaderElection:          true,
		LeaderElectionID:        operatorName,
		LeaderElectionNamespace: s.namespace,
	}
}

// notifier records an Event for each ConfigMap, and forwards alerts to a receiver.
type notifier struct {
	settings
	client client.Client
	events record.EventRecorder
	sent   *journal
}

func newNotifier(s settings, mgr ctrl.Manager) (*notifier, error) {
	sent, err := openJournal(s.journal)
	events := mgr.GetEventRecorderFor(operatorName) //nolint:staticcheck // most operators still use the old recorder
	return &notifier{settings: s, client: mgr.GetClient(), events: events, sent: sent}, err
}

func (n *notifier) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var configMap corev1.ConfigMap
	if err := n.client.Get(ctx, req.NamespacedName, &configMap); err != nil || configMap.Labels[reconciledLabel] != "" {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	n.events.Event(&configMap, corev1.EventTypeNormal, "Reconciled", "The ConfigMap was seen")
	patch := client.MergeFrom(configMap.DeepCopy())
	configMap.Labels = map[string]string{reconciledLabel: "true"}
	return ctrl.Result{}, n.client.Patch(ctx, &configMap, patch)
}

// notify posts an alert to the receiver, then notes that in an Event and in the journal.
func (n *notifier) notify(ctx context.Context, alert string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, n.receiver, strings.NewReader(alert))
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	about := &corev1.ObjectReference{APIVersion: "example.com/v1", Kind: "Alert", Namespace: n.namespace, Name: alert}
	n.events.Event(about, corev1.EventTypeNormal, "Notified", "The receiver answered "+resp.Status)
	return n.sent.add(alert)
}

// journal is a buffered file, which loses its last lines unless it is closed.
type journal struct {
	mu     sync.Mutex
	file   *os.File
	buffer *bufio.Writer
}

func openJournal(path string) (*journal, error) {
	file, err := os.Create(path)
	return &journal{file: file, buffer: bufio.NewWriter(file)}, err
}

func (j *journal) add(line string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	_, err := fmt.Fprintln(j.buffer, line)
	return err
}

func (j *journal) Close() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return errors.Join(j.buffer.Flush(), j.file.Close())
}

// certRotator does what cert-controller does: it is a runnable for every replica
// that makes the certificate, so the files appear only after the manager has started.
type certRotator struct {
	dir     string
	onReady func()
}

func (certRotator) NeedLeaderElection() bool { return false }

func (r certRotator) Start(context.Context) error {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	if err := errors.Join(
		os.WriteFile(filepath.Join(r.dir, "tls.key"), keyPEM, 0o600),
		os.WriteFile(filepath.Join(r.dir, "tls.crt"), certPEM, 0o600),
	); err != nil {
		return err
	}
	r.onReady()
	return nil
}

// addWebhook registers the webhook once its certificate has appeared in certDir.
func addWebhook(mgr ctrl.Manager, certDir string) error {
	admit := admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Allowed("").WithWarnings(admittedWarning)
	})
	return mgr.Add(certRotator{dir: certDir, onReady: func() {
		mgr.GetWebhookServer().Register("/validate", &admission.Webhook{Handler: admit})
	}})
}

func newGRPCServer() *grpc.Server {
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	return server
}
