package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/metrics/filters"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/destination"
	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/webhookcert"
	"github.com/lastcall-k8s/lastcall/internal/setting"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

// options holds the flags and variables that docs/watchdog.md lists.
type options struct {
	version, leaderElect, http2 bool
	audit                       bool
	output                      string
	probeAddr, leaderNamespace  string
	certSecret, configuration   string
	namespaces                  []string
	metrics                     metricsserver.Options
	webhook                     webhookserver.Options
	destinations                destination.Options
	shutdown                    manager.Options
	zap                         zap.Options

	// Set by complete.
	memoryLimit int64
	webhooks    bool
	certKeeper  *webhookcert.Keeper // nil unless the operator issues its own certificate
}

func (o *options) bindFlags(fs *flag.FlagSet) {
	fs.BoolVar(&o.version, "version", false, "Print the version and exit.")
	fs.BoolVar(&o.audit, "audit", false, "List the workloads that leave themselves no time to stop, and exit. "+
		"It reads the files and folders that follow, standard input for \"-\", or else the cluster.")
	fs.StringVar(&o.output, "output", "table", "The `format` of --audit: table or json.")
	fs.Func("namespaces", "Report and warn only in these `namespaces`, separated by commas. Default: $WATCH_NAMESPACES, else all.",
		func(list string) error { o.namespaces = append(o.namespaces, splitList(list)...); return nil })
	fs.BoolVar(&o.leaderElect, "leader-elect", false, "Elect a leader, so that only one replica reports.")
	fs.StringVar(&o.leaderNamespace, "leader-election-namespace", setting.Env("POD_NAMESPACE"), "The Lease's namespace. Default: $POD_NAMESPACE.")
	fs.StringVar(&o.probeAddr, "health-probe-bind-address", ":8081", "The address of /healthz and /readyz.")
	fs.BoolVar(&o.http2, "enable-http2", false, "Allow HTTP/2 on the metrics and webhook servers.")

	fs.StringVar(&o.metrics.BindAddress, "metrics-bind-address", "0", "The address of /metrics, such as :8443, or 0 for none.")
	fs.BoolVar(&o.metrics.SecureServing, "metrics-secure", true, "Serve metrics over HTTPS, to authorized clients only.")
	fs.StringVar(&o.metrics.CertDir, "metrics-cert-path", "", "The folder of the metrics server's certificate.")
	fs.StringVar(&o.metrics.CertName, "metrics-cert-name", "tls.crt", "The metrics server's certificate file.")
	fs.StringVar(&o.metrics.KeyName, "metrics-cert-key", "tls.key", "The metrics server's key file.")

	fs.IntVar(&o.webhook.Port, "webhook-port", 9443, "The webhook's port.")
	fs.StringVar(&o.webhook.CertDir, "webhook-cert-path", "", "The folder of the webhook's certificate.")
	fs.StringVar(&o.webhook.CertName, "webhook-cert-name", "tls.crt", "The webhook's certificate file.")
	fs.StringVar(&o.webhook.KeyName, "webhook-cert-key", "tls.key", "The webhook's key file.")
	fs.StringVar(&o.certSecret, "webhook-cert-secret", setting.Env("WEBHOOK_CERT_SECRET"),
		"Without --webhook-cert-path, issue a certificate into this Secret in $POD_NAMESPACE. Default: $WEBHOOK_CERT_SECRET.")
	fs.StringVar(&o.configuration, "webhook-configuration", setting.Env("WEBHOOK_CONFIGURATION"),
		"The ValidatingWebhookConfiguration to issue that certificate for. Default: $WEBHOOK_CONFIGURATION.")

	o.destinations.BindFlags(fs)
	o.shutdown.BindFlags(fs)
	o.zap.BindFlags(fs)
}

// complete checks the parsed flags, and works out what follows from them.
func (o *options) complete(args []string) error {
	if len(args) > 0 {
		// The flag package has ignored everything from here on.
		return fmt.Errorf("%d argument(s) are not flags: write a switch as --leader-elect=false, a list as --namespaces=a,b, and --audit before any file", len(args))
	}
	for _, text := range []*string{
		&o.probeAddr, &o.leaderNamespace, &o.certSecret, &o.configuration, &o.metrics.BindAddress,
		&o.metrics.CertDir, &o.metrics.CertName, &o.metrics.KeyName, &o.webhook.CertDir, &o.webhook.CertName, &o.webhook.KeyName,
	} {
		*text = strings.TrimSpace(*text)
	}
	var err error
	o.memoryLimit, err = goMemoryLimit()
	if err = errors.Join(err, o.completeNamespaces()); err != nil {
		return err
	}

	enabled, err := strconv.ParseBool(strings.ToLower(cmp.Or(setting.Env("ENABLE_WEBHOOKS"), "true")))
	if err != nil {
		return fmt.Errorf("ENABLE_WEBHOOKS: %q is neither true nor false", setting.Env("ENABLE_WEBHOOKS"))
	}
	issue := o.webhook.CertDir == "" && (o.certSecret != "" || o.configuration != "")
	o.webhooks = enabled && (issue || o.webhook.CertDir != "")
	if enabled && issue {
		secret := client.ObjectKey{Namespace: setting.Env("POD_NAMESPACE"), Name: o.certSecret}
		if secret.Namespace == "" || secret.Name == "" || o.configuration == "" {
			return errors.New("issuing a certificate needs all of --webhook-cert-secret, --webhook-configuration and POD_NAMESPACE")
		}
		o.certKeeper = &webhookcert.Keeper{Secret: secret, Configuration: o.configuration}
	}
	return nil
}

func (o *options) completeNamespaces() error {
	if o.namespaces == nil {
		o.namespaces = splitList(setting.Env("WATCH_NAMESPACES"))
	}
	for _, name := range o.namespaces {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("--namespaces or WATCH_NAMESPACES: %q is not a namespace's name", name)
		}
	}
	slices.Sort(o.namespaces)
	o.namespaces = slices.Compact(o.namespaces)
	return nil
}

func splitList(list string) []string {
	return strings.FieldsFunc(strings.ToLower(list), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func (o *options) tlsOpts() []func(*tls.Config) {
	if o.http2 {
		return nil
	}
	return []func(*tls.Config){func(c *tls.Config) { c.NextProtos = []string{"http/1.1"} }}
}

func (o *options) metricsServer() metricsserver.Options {
	server := o.metrics
	server.TLSOpts = o.tlsOpts()
	if server.SecureServing {
		server.FilterProvider = filters.WithAuthenticationAndAuthorization
	}
	return server
}

func (o *options) webhookServer() webhookserver.Options {
	server := o.webhook
	server.TLSOpts = o.tlsOpts()
	if o.certKeeper != nil {
		server.TLSOpts = append(server.TLSOpts, o.certKeeper.Serve)
	}
	return server
}

// buildVersion falls back on what `go install` has recorded.
func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
