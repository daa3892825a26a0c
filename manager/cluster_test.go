package manager_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

// holdOpen adds a hook that lasts until the test closes the gate.
func (l *live) holdOpen() (began moment) {
	began = newMoment()
	l.add(hook("held", func(context.Context) error {
		close(began)
		<-l.gate
		return nil
	}))
	return began
}

func (l *live) report() *manager.Report { return l.mgr.(*manager.Manager).Report() }

func freeAddress(t *testing.T) string {
	listener := listen(t)
	defer listener.Close()
	return listener.Addr().String()
}

func TestProbesMetricsAndCachesOutliveTheSignal(t *testing.T) {
	t.Setenv("LASTCALL_GRACE_PERIOD", "5m")
	l := newLive(t, ours)
	probes := freeAddress(t)
	opts := ctrl.Options{HealthProbeBindAddress: probes}
	opts.Metrics.BindAddress = freeAddress(t)
	mgr := l.build(opts)
	expect.NoError(t, mgr.AddHealthzCheck("ping", healthz.Ping))
	began, reads := l.holdOpen(), make(chan error, 1)
	readLate := func(ctx context.Context) error { return mgr.GetClient().Get(ctx, l.key("late"), &corev1.ConfigMap{}) }
	queue, err := flush.NewQueue("reader", flush.SinkFunc[string](func(ctx context.Context, _ []flush.Item[string]) (int, error) {
		reads <- readLate(ctx)
		return 1, nil
	}), flush.QueueOptions{})
	expect.NoError(t, err)
	l.add(queue, worker{"last sender", false, func(context.Context) error {
		<-l.gate
		return queue.Send("read")
	}})
	l.start()
	await(t, "the start", mgr.Elected())
	expect.Eventually(t, "metrics", func() bool { return status(opts.Metrics.BindAddress, "/metrics") == http.StatusOK })
	if got := status(probes, "/readyz"); got != http.StatusOK {
		t.Errorf("/readyz gave %d before the signal", got)
	}

	l.signal()
	if got := status(probes, "/readyz"); got != http.StatusInternalServerError {
		t.Errorf("/readyz gave %d after the signal", got)
	}
	await(t, "the hook", began)
	l.createConfigMap("late")
	expect.Eventually(t, "the cache to follow", func() bool { return readLate(t.Context()) == nil })
	if health, metrics := status(probes, "/healthz"), status(opts.Metrics.BindAddress, "/metrics"); health != 200 || metrics != 200 {
		t.Errorf("/healthz gave %d and /metrics %d after the signal", health, metrics)
	}
	close(l.gate)
	expect.NoError(t, errors.Join(await(t, "the sink's read", reads), l.stop()))
	if status(probes, "/healthz") != 0 {
		t.Error("the probes outlive Start")
	}
}

func TestManyCleanStopsLeaveNothingBehind(t *testing.T) {
	l := newLive(t, ours)
	l.createConfigMap("order") // and with it the connection that all clients share
	before := goleak.IgnoreCurrent()
	for i := range 12 {
		opts := l.electing()
		// The priority queue of controller-runtime v0.23 and v0.24 can leak a goroutine of its own.
		opts.Controller.UsePriorityQueue = new(false)
		opts.HealthProbeBindAddress = "127.0.0.1:0"
		opts.WebhookServer = webhookserver.New(webhookserver.Options{PlainHTTP: true, Listener: listen(t)})
		mgr := l.build(opts)
		mgr.GetWebhookServer()
		reconciled := make(chan struct{}, 100)
		expect.NoError(t, ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(
			reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
				reconciled <- struct{}{}
				return ctrl.Result{}, nil
			})))
		l.start()
		// The signal comes at each stage of the start.
		switch i % 3 {
		case 1:
			await(t, "the election", mgr.Elected())
		case 2:
			await(t, "a reconcile", reconciled)
		}
		expect.NoError(t, l.stop())
	}
	if logged := l.log.Errors(); len(logged) > 0 {
		t.Errorf("clean stops logged %q", logged)
	}
	expect.Eventually(t, "goroutines to end", func() bool { return goleak.Find(before) == nil })
}

func TestSuccessorLeadsWhileTheFlushGoesOn(t *testing.T) {
	t.Setenv("LASTCALL_GRACE_PERIOD", "5m")
	old, next := newLive(t, ours), newLive(t, ours)
	opts := old.electing()
	opts.LeaseDuration, opts.RetryPeriod = new(time.Hour), new(50*time.Millisecond)
	old.build(opts)
	old.holdOpen()
	old.start()
	// A call of Elected would make it keep the lease to the end.
	expect.Eventually(t, "the first leader", func() bool { return len(old.log.Lines("acquired lease")) > 0 })
	next.build(opts)
	next.start()

	old.signal()
	await(t, "the second leader", next.mgr.Elected())
	expect.Equal(t, "the first leader has exited", happened(old.done), false)
	successor := old.holder()
	close(old.gate)
	expect.NoError(t, old.stop())
	if holder := old.holder(); holder != successor || holder == "" {
		t.Errorf("the holder went from %q to %q", successor, holder)
	}
}

func TestForbiddenCacheDoesNotHoldUpTheStop(t *testing.T) {
	l := newLive(t, ours)
	l.config.Impersonate.UserName = "nobody"
	mgr := l.build(ctrl.Options{})
	expect.NoError(t, mgr.GetFieldIndexer().IndexField(t.Context(), &corev1.Secret{}, "type", func(client.Object) []string { return nil }))
	ran := newMoment()
	l.add(hook("cleanup", ran.mark))
	l.start()
	expect.Eventually(t, "the start", func() bool { return len(l.log.Lines("Shutdown limits")) > 0 })
	expect.NoError(t, l.stop())
	if !happened(ran) || happened(mgr.Elected()) {
		t.Errorf("want the hook to run, and no runnable\n%s", &l.log)
	}
}

func TestOwnPodInARealAPIServer(t *testing.T) {
	for name, tc := range map[string]struct {
		user   string
		grace  int64 // of the deletion
		source string
		want   time.Duration
	}{
		"a longer deletion": {"", 600, "pod", 296 * time.Second},
		"a short deletion":  {"", 1, "pod", 2 * time.Second},
		"a forced deletion": {"", 0, "pod", 2 * time.Second},
		"no permission":     {"nobody", 0, "default", 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLive(t, ours)
			enterPod(t)
			t.Setenv("POD_NAMESPACE", l.namespace)
			pod := newPod(300, 4)
			pod.Namespace, pod.Spec.NodeName = l.namespace, "node"
			expect.NoError(t, l.admin.Create(t.Context(), pod))
			reads := make(chan struct{}, 10)
			l.config = rest.CopyConfig(l.config)
			l.config.Impersonate.UserName = tc.user
			l.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(r *http.Request) (*http.Response, error) {
					defer func() { reads <- struct{}{} }()
					return next.RoundTrip(r)
				})
			})
			l.build(ctrl.Options{})
			l.holdOpen()
			l.start()
			expect.Eventually(t, "the limits", func() bool { return len(l.log.Lines("Shutdown limits", `"source"="`+tc.source)) > 0 })
			<-reads

			expect.NoError(t, l.admin.Delete(t.Context(), pod, client.GracePeriodSeconds(tc.grace)))
			l.signal()
			await(t, "the second read", reads)
			if tc.want == 2*time.Second {
				await(t, "the shorter ceiling", l.done)
			}
			close(l.gate)
			if err := l.stop(); l.report().GracePeriod.Duration != tc.want {
				t.Errorf("Start returned %v, and reported %+v", err, l.report())
			}
		})
	}
}

func TestServerThatCannotStartRunsNoHooks(t *testing.T) {
	taken := listen(t).Addr().(*net.TCPAddr)
	inUse := func(err error) bool { return errors.Is(err, syscall.EADDRINUSE) }
	missing := func(err error) bool { return errors.Is(err, fs.ErrNotExist) }
	var synced <-chan struct{}
	withMetrics := ctrl.Options{}
	withMetrics.Metrics.BindAddress = taken.String()
	for name, tc := range map[string]struct {
		opts ctrl.Options
		is   func(error) bool
	}{
		"our port":        {ctrl.Options{WebhookServer: webhookserver.New(webhookserver.Options{Host: "127.0.0.1", Port: taken.Port, PlainHTTP: true})}, inUse},
		"our certificate": {ctrl.Options{WebhookServer: webhookserver.New(webhookserver.Options{CertDir: t.TempDir()})}, missing},
		"a stock server's certificate": {ctrl.Options{WebhookServer: webhook.NewServer(webhook.Options{
			CertDir: t.TempDir(), TLSOpts: []func(*tls.Config){func(*tls.Config) { <-synced }}, // It fails only after the sync.
		})}, missing},
		"the metrics port": {withMetrics, inUse},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLive(t, func(cfg *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
				return manager.New(cfg, opts, manager.Options{RunHooksOnFailure: true})
			})
			if mgr := l.build(tc.opts); tc.opts.WebhookServer != nil {
				mgr.GetWebhookServer()
			}
			synced = l.mgr.Elected()
			began := l.holdOpen()
			close(l.gate)
			l.start()
			if await(t, "the failure", l.done); !tc.is(l.stop()) || happened(began) {
				t.Errorf("Start returned %v, and reported %+v", l.err, l.report())
			}
		})
	}
}

func TestStockWebhookServerGetsTheDrainDelay(t *testing.T) {
	t.Setenv("LASTCALL_GRACE_PERIOD", "5m")
	t.Setenv("LASTCALL_DRAIN_DELAY", "300ms")
	l := newLive(t, ours)
	server := l.build(ctrl.Options{WebhookServer: webhook.NewServer(webhook.Options{
		Host: "127.0.0.1", Port: int(netip.MustParseAddrPort(freeAddress(t)).Port()),
		TLSOpts: []func(*tls.Config){func(c *tls.Config) {
			c.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return nil, errBroken }
		}},
	})}).GetWebhookServer()
	l.start()
	await(t, "the start", l.mgr.Elected())
	expect.NoError(t, l.stop())
	if got := l.report().Participants; len(got) != 1 || got[0].Duration.Duration < 300*time.Millisecond {
		t.Errorf("%T stopped before the delay had ended: %+v", server, got)
	}
	if got := l.log.Lines("The stock webhook server cancels its requests"); len(got) != 1 {
		t.Errorf("the log is\n%s", &l.log)
	}
}
