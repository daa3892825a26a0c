package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// callWebhookForConfigMaps makes the API server ask the operator about each new ConfigMap in its namespace.
func (p *process) callWebhookForConfigMaps() {
	expect.Must(p.api.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(p.t.Context(),
		&admissionv1.ValidatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: p.namespace},
			Webhooks: []admissionv1.ValidatingWebhook{{
				Name:              "notifier.example.com",
				ClientConfig:      admissionv1.WebhookClientConfig{URL: new("https://" + p.webhookAddr + "/validate"), CABundle: []byte(p.file("tls.crt"))},
				NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: p.namespace}},
				Rules: []admissionv1.RuleWithOperations{{
					Operations: []admissionv1.OperationType{admissionv1.Create},
					Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
				}},
				SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			}},
		}, metav1.CreateOptions{}))
	expect.Eventually(p.t, "the first admission", func() bool { return p.createConfigMap(0) == nil })
}

// createConfigMap fails unless the webhook admits the ConfigMap at the first try.
func (p *process) createConfigMap(int) error {
	result := p.api.CoreV1().RESTClient().Post().Namespace(p.namespace).Resource("configmaps").MaxRetries(0).
		Body(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "order-"}}).Do(p.t.Context())
	if err := result.Error(); err != nil {
		return err
	}
	if !slices.ContainsFunc(result.Warnings(), func(w utilnet.WarningHeader) bool { return w.Text == admittedWarning }) {
		return errors.New("the webhook was not called")
	}
	return nil
}

func alertName(n int) string { return fmt.Sprintf("alert-%d", n) }

func (p *process) postAlert(n int) error {
	resp, err := http.Post("http://"+p.httpAddr+"/alerts/"+alertName(n), "", nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusAccepted {
		return errors.New(resp.Status)
	}
	return nil
}

// grpcCaller returns a function that calls the gRPC server, with no retry.
func (p *process) grpcCaller() func(int) error {
	conn := expect.Must(grpc.NewClient(p.grpcAddr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry()))
	p.t.Cleanup(func() { conn.Close() })
	return func(int) error {
		_, err := grpc_health_v1.NewHealthClient(conn).Check(p.t.Context(), &grpc_health_v1.HealthCheckRequest{})
		return err
	}
}

// slowReceiver holds every notification until release is closed. It counts only
// those whose sender has waited that long.
type slowReceiver struct {
	url     string
	release chan struct{}

	mu     sync.Mutex
	alerts []string
}

func newSlowReceiver(t *testing.T) *slowReceiver {
	r := &slowReceiver{release: make(chan struct{})}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		alert, _ := io.ReadAll(req.Body) // a body that is cut short matches no alert
		select {
		case <-r.release:
			r.mu.Lock()
			defer r.mu.Unlock()
			r.alerts = append(r.alerts, string(alert))
		case <-req.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func (r *slowReceiver) received() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.alerts)
}
