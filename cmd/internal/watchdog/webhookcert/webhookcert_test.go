package webhookcert

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"sync"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Run(m)) }

// converge lets the replicas race, then checks that they serve one certificate,
// which the API server will trust in 50 years.
func converge(t *testing.T, c client.Client, config *admissionv1.ValidatingWebhookConfiguration, replicas []*Keeper) *x509.Certificate {
	t.Helper()
	var wg sync.WaitGroup
	for _, k := range replicas {
		wg.Go(func() {
			err := k.sync(t.Context())
			for apierrors.IsConflict(err) {
				err = k.sync(t.Context())
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	expect.NoError(t, c.Get(t.Context(), client.ObjectKeyFromObject(config), config))
	target := config.Webhooks[0].ClientConfig
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(target.CABundle)
	var leaf *x509.Certificate
	for _, k := range replicas {
		cert, err := served(k)
		expect.NoError(t, err)
		leaf = cert.Leaf
		_, err = leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: target.Service.Name + ".system.svc", CurrentTime: time.Now().AddDate(50, 0, 0)})
		expect.NoError(t, err)
	}
	return leaf
}

func served(k *Keeper) (*tls.Certificate, error) {
	var cfg tls.Config
	k.Serve(&cfg)
	return cfg.GetCertificate(nil)
}

func TestReplicasShareOneTrustedCertificate(t *testing.T) {
	c, err := client.New(testenv.Config(t), client.Options{})
	expect.NoError(t, err)
	name := testenv.Namespace(t)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "cert"}}
	config := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: name}, Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "no-rules.example.com", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "system", Name: "webhook"}},
	}}}
	var replicas []*Keeper
	for range 2 {
		replicas = append(replicas, &Keeper{Secret: client.ObjectKeyFromObject(secret), Configuration: name, reader: c, writer: c})
	}

	if err := replicas[0].sync(t.Context()); !apierrors.IsNotFound(err) {
		t.Errorf("before the manifests are applied: %v", err)
	}
	if _, err := served(replicas[0]); err == nil || replicas[0].ready(nil) == nil {
		t.Error("ready without a certificate")
	}

	expect.NoError(t, c.Create(t.Context(), secret))
	expect.NoError(t, c.Create(t.Context(), config))
	first := converge(t, c, config, replicas)

	config.Webhooks[0].ClientConfig.CABundle = nil
	expect.NoError(t, c.Update(t.Context(), config))
	if !converge(t, c, config, replicas).Equal(first) {
		t.Error("a lost caBundle changed the certificate")
	}

	config.Webhooks[0].ClientConfig.Service.Name = "renamed"
	expect.NoError(t, c.Update(t.Context(), config))
	renamed := converge(t, c, config, replicas[:1])

	expect.NoError(t, c.Get(t.Context(), client.ObjectKeyFromObject(secret), secret))
	secret.Data[corev1.TLSPrivateKeyKey] = []byte("damaged")
	expect.NoError(t, c.Update(t.Context(), secret))
	if converge(t, c, config, replicas).Equal(renamed) {
		t.Error("a damaged Secret was not replaced")
	}
}

func TestAnExpiredCertificateDoesNotServe(t *testing.T) {
	hosts := []string{"webhook.system.svc"}
	for left, want := range map[time.Duration]bool{time.Hour: true, -time.Hour: false} {
		if got := serves(&x509.Certificate{DNSNames: hosts, NotAfter: time.Now().Add(left)}, hosts); got != want {
			t.Errorf("with %v left: %v", left, got)
		}
	}
}
