package webhookserver

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-logr/logr"
	certmetrics "sigs.k8s.io/controller-runtime/pkg/certwatcher/metrics"
)

// tlsConfig builds what controller-runtime's server would. log is called only
// while the server serves.
func tlsConfig(opts Options, log func() logr.Logger) (*tls.Config, error) {
	cfg := &tls.Config{NextProtos: []string{"h2"}}
	for _, change := range opts.TLSOpts {
		change(cfg)
	}
	if cfg.GetCertificate == nil {
		pair := &keyPair{
			certPath: filepath.Join(opts.CertDir, opts.CertName),
			keyPath:  filepath.Join(opts.CertDir, opts.KeyName),
			log:      log,
		}
		if _, err := pair.load(); err != nil {
			return nil, err
		}
		cfg.GetCertificate = pair.certificate
	}
	if opts.ClientCAName != "" {
		path := filepath.Join(opts.CertDir, opts.ClientCAName)
		authorities, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("reading the client CA: %w", err)
		}
		cfg.ClientCAs, cfg.ClientAuth = x509.NewCertPool(), tls.RequireAndVerifyClientCert
		if !cfg.ClientCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("reading the client CA: %s holds no PEM certificate", path)
		}
	}
	return cfg, nil
}

// keyPair is a certificate that follows its files. It looks at them at each
// handshake, which costs little beside the handshake itself. certwatcher would
// need an inotify descriptor, which takes milliseconds to close and whose reader
// stops testing/synctest's clock.
type keyPair struct {
	certPath, keyPath string
	log               func() logr.Logger

	mu              sync.Mutex
	certPEM, keyPEM []byte
	current         *tls.Certificate
	complaint       string // the last error logged
}

// certificate keeps the last good pair while the files are bad, as they are
// halfway through a rotation.
func (p *keyPair) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	changed, err := p.load()
	switch {
	case err == nil:
		p.complaint = ""
	case err.Error() != p.complaint:
		p.complaint = err.Error()
		p.log().Error(err, "Keeping the previous certificate")
	}
	if changed {
		p.log().Info("Reloaded the certificate", "path", p.certPath)
	}
	return p.current, nil
}

func (p *keyPair) load() (changed bool, err error) {
	certPEM, certErr := os.ReadFile(p.certPath)
	keyPEM, keyErr := os.ReadFile(p.keyPath)
	if p.current != nil && bytes.Equal(certPEM, p.certPEM) && bytes.Equal(keyPEM, p.keyPEM) {
		return false, nil
	}
	certmetrics.ReadCertificateTotal.Inc()
	var cert tls.Certificate
	if err = errors.Join(certErr, keyErr); err == nil {
		cert, err = tls.X509KeyPair(certPEM, keyPEM)
	}
	if err != nil {
		certmetrics.ReadCertificateErrors.Inc()
		return false, fmt.Errorf("loading the certificate %s with the key %s: %w", p.certPath, p.keyPath, err)
	}
	p.certPEM, p.keyPEM, p.current = certPEM, keyPEM, &cert
	return true, nil
}

const checkTimeout = 10 * time.Second

// offersCertificate runs a handshake in memory as far as the server's
// certificate, so it needs neither an address to dial nor a client certificate.
func offersCertificate(cfg *tls.Config, host string) error {
	near, far := net.Pipe()
	defer near.Close()
	_ = near.SetDeadline(time.Now().Add(checkTimeout)) // fails only on a closed pipe
	go func() {
		defer far.Close()
		_ = tls.Server(far, cfg).Handshake() // the client gets it as an alert
	}()

	offered := false
	err := tls.Client(near, &tls.Config{
		ServerName:         host,
		InsecureSkipVerify: true, // the peer is this process
		VerifyConnection: func(tls.ConnectionState) error {
			offered = true
			return near.Close()
		},
	}).Handshake()
	if offered {
		return nil
	}
	return err
}
