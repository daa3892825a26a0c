package manager_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/cert"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

func nilConfigBehaviour(l *live) {
	_, err := l.construct(nil, ctrl.Options{})
	expect.Error(l.t, err, "must specify Config")
}

func leaderSchemeBehaviour(l *live) {
	for _, opts := range []ctrl.Options{l.electing(), {}} {
		opts.LeaderElectionConfig, opts.Scheme = l.config, runtime.NewScheme()
		scheme := l.build(opts).GetScheme()
		if !scheme.IsGroupRegistered(corev1.GroupName) || !scheme.IsGroupRegistered(coordinationv1.GroupName) {
			l.t.Errorf("with LeaderElection %v, the scheme has %v", opts.LeaderElection, scheme.PreferredVersionAllGroups())
		}
	}
}

// spiedCache marks the first wait for its sync, which it then says has failed.
type spiedCache struct {
	cache.Cache
	awaited moment
}

func (c spiedCache) WaitForCacheSync(context.Context) bool {
	close(c.awaited)
	return false
}

func lateCacheBehaviour(l *live) {
	l.build(ctrl.Options{})
	l.start()
	await(l.t, "the election", l.mgr.Elected())
	started, awaited := newMoment(), newMoment()
	l.add(greedyCluster{worker{"late", false, started.mark}, spiedCache{awaited: awaited}})
	await(l.t, "the cache's start", started)
	await(l.t, "the wait for its sync", awaited)
}

type startKey struct{}

var withStartValue = context.WithValue(context.Background(), startKey{}, "from Start")

// spiedLock shows the context of each read.
type spiedLock struct {
	resourcelock.Interface
	onGet func(context.Context)
}

func (s spiedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	s.onGet(ctx)
	return s.Interface.Get(ctx)
}

func lockValuesBehaviour(l *live) {
	opts := newLease().options("curious")
	var first sync.Once // The read before the release has a context of its own.
	var seen any
	opts.LeaderElectionResourceLockInterface = spiedLock{opts.LeaderElectionResourceLockInterface, func(ctx context.Context) {
		first.Do(func() { seen = ctx.Value(startKey{}) })
	}}
	l.build(opts)
	l.startWith(withStartValue)
	await(l.t, "the election", l.mgr.Elected())
	expect.Equal(l.t, "the value that the lock sees", seen, "from Start")
}

func valueInHealthCheck(l *live) string {
	address, seen := "127.0.0.1:"+testenv.FreePort(), make(chan string, 1)
	l.build(ctrl.Options{HealthProbeBindAddress: address})
	expect.NoError(l.t, l.mgr.AddHealthzCheck("curious", func(r *http.Request) error {
		seen <- fmt.Sprint(r.Context().Value(startKey{}))
		return nil
	}))
	l.startWith(withStartValue)
	expect.Equal(l.t, "the status", status(address, "/healthz"), http.StatusOK)
	return <-seen
}

func endedContextBehaviour(l *live) {
	address := "127.0.0.1:" + testenv.FreePort()
	l.build(ctrl.Options{HealthProbeBindAddress: address})
	ctx, cancel := context.WithCancel(l.t.Context())
	cancel()
	expect.NoError(l.t, l.mgr.Start(ctx))
	expect.Eventually(l.t, "the probe port to be free", func() bool {
		listener, err := net.Listen("tcp", address)
		return err == nil && listener.Close() == nil
	})
}

func lateChecksBehaviour(l *live) {
	l.build(ctrl.Options{})
	l.start()
	await(l.t, "the election", l.mgr.Elected())
	expect.Error(l.t, l.mgr.AddHealthzCheck("late", healthz.Ping), "already been created")
	expect.Error(l.t, l.mgr.AddReadyzCheck("late", healthz.Ping), "already been created")
	expect.Error(l.t, l.mgr.AddMetricsServerExtraHandler("/late", http.NotFoundHandler()), "already been created")
}

// webhookServers makes each kind of webhook server, on a free port.
var webhookServers = []func(certDir string) webhook.Server{
	func(certDir string) webhook.Server {
		return webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: expect.Must(strconv.Atoi(testenv.FreePort())), CertDir: certDir})
	},
	func(certDir string) webhook.Server {
		return webhookserver.New(webhookserver.Options{Host: "127.0.0.1", Port: expect.Must(strconv.Atoi(testenv.FreePort())), CertDir: certDir})
	},
}

func missingCertificateBehaviour(l *live) {
	for _, newServer := range webhookServers {
		l.build(ctrl.Options{WebhookServer: newServer(l.t.TempDir())}).GetWebhookServer()
		if err := l.mgr.Start(l.t.Context()); !os.IsNotExist(err) {
			l.t.Errorf("with a %T, Start returned %#v", l.mgr.GetWebhookServer(), err)
		}
	}
}

// lateWebhookBehaviour follows an operator whose certificate comes from cert-controller.
func lateWebhookBehaviour(l *live) {
	l.t.Setenv("LASTCALL_DRAIN_DELAY", "50ms")
	for _, newServer := range webhookServers {
		dir := l.t.TempDir()
		l.build(ctrl.Options{WebhookServer: newServer(dir)})
		l.start()
		await(l.t, "the election", l.mgr.Elected())
		writeCertificate(l, dir)
		l.mgr.GetWebhookServer().Register("/validate", http.NotFoundHandler())
		expect.Eventually(l.t, "the server", func() bool { return l.mgr.GetWebhookServer().StartedChecker()(nil) == nil })
		expect.NoError(l.t, l.stop())
	}
	if _, isOurs := l.mgr.(*manager.Manager); isOurs {
		expect.Equal(l.t, "log lines with the true delay", len(l.log.Lines("Shutdown limits", `"drainDelay"="50ms"`)), len(webhookServers))
	}
}

// earlyReadinessBehaviour is the same operator with the guide's readiness line,
// which starts the server before the certificate is there.
func earlyReadinessBehaviour(l *live) {
	dir, probes := l.t.TempDir(), "127.0.0.1:"+testenv.FreePort()
	l.build(ctrl.Options{HealthProbeBindAddress: probes, WebhookServer: webhookserver.New(webhookserver.Options{
		Listener: listen(l.t), CertDir: dir, WaitForCert: true,
	})})
	expect.NoError(l.t, l.mgr.AddReadyzCheck("webhook", l.mgr.GetWebhookServer().StartedChecker()))
	l.start()
	await(l.t, "the election", l.mgr.Elected())
	expect.Equal(l.t, "readiness without a certificate", status(probes, "/readyz"), http.StatusInternalServerError)
	writeCertificate(l, dir)
	expect.Eventually(l.t, "readiness", func() bool { return status(probes, "/readyz") == http.StatusOK })
}

var selfSigned = sync.OnceValue(func() map[string][]byte {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	return expect.Must(map[string][]byte{"tls.crt": certPEM, "tls.key": keyPEM}, err)
})

func writeCertificate(l *live, dir string) {
	for name, content := range selfSigned() {
		expect.NoError(l.t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
}

func busyMetricsPortBehaviour(l *live) {
	l.build(ctrl.Options{Metrics: metricsserver.Options{BindAddress: listen(l.t).Addr().String()}})
	err := l.mgr.Start(l.t.Context())
	if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "listen" {
		l.t.Errorf("Start returned %v", err)
	}
}

// The controller may not list ConfigMaps, so it is still waiting for its cache at the signal.
func syncingControllerBehaviour(l *live) {
	l.config.Impersonate.UserName = "nobody"
	l.build(ctrl.Options{})
	expect.NoError(l.t, ctrl.NewControllerManagedBy(l.mgr).For(&corev1.ConfigMap{}).Complete(
		reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, nil })))
	l.start()
	expect.Eventually(l.t, "the controller", func() bool { return len(l.log.Lines("Starting EventSource")) > 0 })
	expect.NoError(l.t, l.stop())
}

func closedQueuesBehaviour(l *live) {
	const queues = 1000
	l.build(ctrl.Options{})
	l.start()
	await(l.t, "the election", l.mgr.Elected())
	before := goruntime.NumGoroutine()
	for n := range queues {
		queue := expect.Must(flush.NewQueue(fmt.Sprint("tenant-", n), &flushtest.Sink[string]{}, flush.QueueOptions{Logger: logr.Discard()}))
		l.add(queue)
		expect.NoError(l.t, queue.Send("hello"))
		expect.NoError(l.t, queue.OnShutdown(l.t.Context()))
	}
	if series := fmt.Sprint(expect.Must(metrics.Registry.Gather())); strings.Contains(series, "tenant-") {
		l.t.Error("a closed queue still has metrics")
	}
	// The stock manager has no report, and under it a queue's Start lasts until the signal.
	if mgr, isOurs := l.mgr.(*manager.Manager); isOurs {
		expect.Eventually(l.t, "the goroutines to end", func() bool { return goruntime.NumGoroutine() < before+queues/20 })
		expect.NoError(l.t, l.stop())
		expect.Equal(l.t, "participants in the report", len(mgr.Report().Participants), 0)
	}
}
