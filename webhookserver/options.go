package webhookserver

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/lastcall-k8s/lastcall/internal/setting"
)

// Options configures a [Server]. The fields that it shares with
// [webhook.Options] have the same meanings and defaults.
type Options struct {
	// Host is the address to listen on. The default is all addresses.
	Host string
	// Port defaults to 9443. -1 disables the server.
	Port int

	// CertDir holds the files named below. The default is
	// k8s-webhook-server/serving-certs in the temporary directory.
	CertDir string
	// CertName and KeyName default to tls.crt and tls.key. A change to the files
	// applies from the next handshake. They are not read if TLSOpts sets
	// GetCertificate.
	CertName, KeyName string
	// ClientCAName, if set, makes clients present a certificate from this CA. A
	// change to the file applies from the next handshake.
	ClientCAName string
	// TLSOpts change the TLS configuration, in order.
	TLSOpts []func(*tls.Config)

	// WebhookMux routes requests. The default is a new one.
	WebhookMux *http.ServeMux

	// HTTPOpts change the HTTP server, in order and after TLSOpts: its timeouts
	// and limits, for example.
	HTTPOpts []func(*http.Server)
	// WaitForCert lets the server start while the files in CertDir are missing or
	// empty, as they are until cert-controller has written them. Handshakes and
	// [Server.StartedChecker] fail until the files have appeared.
	WaitForCert bool

	// Name is what logs and reports call the server and its state's cleanup. The
	// default is its address.
	Name string
	// PlainHTTP turns TLS off. HTTP/2 is still served, to clients that begin
	// with it.
	PlainHTTP bool
	// Listener, if set, is used instead of Host and Port. It must not be wrapped
	// in TLS. Start closes it.
	Listener net.Listener
	// Logger defaults to the manager's, or else controller-runtime's.
	Logger logr.Logger
}

const (
	addrVar    = "LASTCALL_ADDR"
	portVar    = "PORT"
	certDirVar = "LASTCALL_CERT_DIR"

	defaultEnvPort = 8080
)

// OptionsFromEnv returns the options of a server that runs alone. It listens on
// LASTCALL_ADDR (host:port), else on PORT, else on 8080, and speaks plain HTTP
// unless LASTCALL_CERT_DIR names a directory with tls.crt and tls.key.
func OptionsFromEnv() (Options, error) {
	certDir := setting.Env(certDirVar)
	opts := Options{Port: defaultEnvPort, CertDir: certDir, PlainHTTP: certDir == ""}

	var err error
	if addr := setting.Env(addrVar); addr != "" {
		if opts.Host, opts.Port, err = parseAddr(addr); err != nil {
			return Options{}, fmt.Errorf("%s: %w", addrVar, err)
		}
	} else if port := setting.Env(portVar); port != "" {
		if opts.Port, err = parsePort(strings.TrimPrefix(port, ":")); err != nil {
			return Options{}, fmt.Errorf("%s: %w", portVar, err)
		}
	}
	return opts, nil
}

func parseAddr(text string) (string, int, error) {
	if port, err := parsePort(text); err == nil {
		return "", port, nil
	}
	host, portText, err := net.SplitHostPort(text)
	if err != nil || strings.Contains(text, "/") {
		return "", 0, fmt.Errorf("%q is not an address: write host:port or :port", text)
	}
	port, err := parsePort(portText)
	return host, port, err
}

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port: write a number from 1 to 65535", text)
	}
	return int(port), nil
}

func (o *Options) setDefaults() {
	o.Port = cmp.Or(o.Port, webhook.DefaultPort)
	o.CertDir = cmp.Or(o.CertDir, filepath.Join(os.TempDir(), "k8s-webhook-server", "serving-certs"))
	o.CertName = cmp.Or(o.CertName, "tls.crt")
	o.KeyName = cmp.Or(o.KeyName, "tls.key")
	o.Name = cmp.Or(strings.TrimSpace(o.Name), o.address())
	if o.WebhookMux == nil {
		o.WebhookMux = http.NewServeMux()
	}
}

func (o *Options) validate() error {
	if o.PlainHTTP && o.ClientCAName != "" {
		return errors.New("ClientCAName is set, but with PlainHTTP no client would be checked")
	}
	return nil
}

func (o *Options) disabled() bool { return o.Port < 0 }

func (o *Options) address() string {
	if o.Listener != nil {
		return fmt.Sprint(o.Listener.Addr())
	}
	return net.JoinHostPort(o.Host, strconv.Itoa(o.Port))
}
