// Package webhookcert gives a webhook a certificate on a cluster that has no
// issuer. The replicas share it through one Secret.
package webhookcert

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	certutil "k8s.io/client-go/util/cert"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

const (
	// validity outlasts any cluster, so there is no renewal to go wrong.
	validity = 100 * 365 * 24 * time.Hour
	interval = 10 * time.Second
	// firstInterval applies until there is a certificate: kubectl creates the
	// webhook configuration after the Deployment.
	firstInterval = time.Second
)

// Keeper keeps a valid certificate in a Secret, in the server, and in the
// caBundle of a ValidatingWebhookConfiguration.
//
// The manifests create the Secret empty. Filling it needs permission for that
// one name only, which creating it would not.
type Keeper struct {
	Secret        client.ObjectKey
	Configuration string

	reader  client.Reader
	writer  client.Writer
	current atomic.Pointer[tls.Certificate]
}

// Serve is one of a webhook server's TLSOpts.
func (k *Keeper) Serve(cfg *tls.Config) {
	cfg.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		err := k.ready(nil)
		return k.current.Load(), err
	}
}

// SetupWithManager adds the keeper and its readiness check to a manager.
func (k *Keeper) SetupWithManager(mgr ctrl.Manager) error {
	k.reader, k.writer = mgr.GetAPIReader(), mgr.GetClient()
	return errors.Join(mgr.AddReadyzCheck("certificate", k.ready), mgr.Add(k))
}

func (k *Keeper) ready(*http.Request) error {
	if k.current.Load() == nil {
		return errors.New("the webhook has no certificate yet")
	}
	return nil
}

// NeedLeaderElection is false: every replica serves the webhook.
func (*Keeper) NeedLeaderElection() bool { return false }

// Start keeps the certificate until ctx ends.
func (k *Keeper) Start(ctx context.Context) error {
	for {
		// A conflict only means that another replica wrote first.
		if err := k.sync(ctx); err != nil && !apierrors.IsConflict(err) && ctx.Err() == nil {
			ctrl.Log.WithName("webhookcert").Error(err, "Could not set up the webhook's certificate; retrying",
				"secret", k.Secret, "configuration", k.Configuration)
		}
		wait := interval
		if k.current.Load() == nil {
			wait = firstInterval
		}
		if sleep.For(ctx, wait) != nil {
			return nil
		}
	}
}

func (k *Keeper) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	// Read in this order and write with a lock, so that a replica with an old
	// certificate cannot overwrite the bundle of a newer one.
	var config admissionv1.ValidatingWebhookConfiguration
	if err := k.reader.Get(ctx, client.ObjectKey{Name: k.Configuration}, &config); err != nil {
		return err
	}
	hosts := serviceHosts(&config)
	if len(hosts) == 0 {
		return fmt.Errorf("no webhook of %s calls a Service", k.Configuration)
	}
	cert, chain, err := k.loadOrIssue(ctx, hosts)
	if err != nil {
		return err
	}
	before, stale := config.DeepCopy(), false
	for i := range config.Webhooks {
		if target := &config.Webhooks[i].ClientConfig; target.Service != nil && !bytes.Equal(target.CABundle, chain) {
			target.CABundle, stale = chain, true
		}
	}
	if stale {
		if err := k.writer.Patch(ctx, &config, client.StrategicMergeFrom(before, client.MergeFromWithOptimisticLock{})); err != nil {
			return err
		}
	}
	k.current.Store(&cert)
	return nil
}

func serviceHosts(config *admissionv1.ValidatingWebhookConfiguration) []string {
	var hosts []string
	for _, hook := range config.Webhooks {
		if service := hook.ClientConfig.Service; service != nil {
			hosts = append(hosts, service.Name+"."+service.Namespace+".svc")
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// loadOrIssue returns the Secret's certificate, and its chain in PEM. It
// replaces one that is missing, damaged, expired or for other hosts. Of several
// replicas that do so at once, all but one get a conflict.
func (k *Keeper) loadOrIssue(ctx context.Context, hosts []string) (tls.Certificate, []byte, error) {
	var secret corev1.Secret
	if err := k.reader.Get(ctx, k.Secret, &secret); err != nil {
		return tls.Certificate{}, nil, err
	}
	chain := secret.Data[corev1.TLSCertKey]
	if cert, err := tls.X509KeyPair(chain, secret.Data[corev1.TLSPrivateKeyKey]); err == nil && serves(cert.Leaf, hosts) {
		return cert, chain, nil
	}
	chain, key, err := certutil.GenerateSelfSignedCertKeyWithOptions(
		certutil.SelfSignedCertKeyOptions{Host: hosts[0], AlternateDNS: hosts[1:], MaxAge: validity})
	if err != nil {
		return tls.Certificate{}, nil, err
	}
	secret.Data = map[string][]byte{corev1.TLSCertKey: chain, corev1.TLSPrivateKeyKey: key}
	if err := k.writer.Update(ctx, &secret); err != nil {
		return tls.Certificate{}, nil, err
	}
	cert, err := tls.X509KeyPair(chain, key)
	return cert, chain, err
}

func serves(leaf *x509.Certificate, hosts []string) bool {
	return time.Now().Before(leaf.NotAfter) &&
		!slices.ContainsFunc(hosts, func(host string) bool { return leaf.VerifyHostname(host) != nil })
}
