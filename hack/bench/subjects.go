package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/oklog/run"
	"go.uber.org/fx"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

// A library runs the application, and has a column in the table.
type library int

const (
	onLastcall library = iota
	onStock
	onFx
	onOklog
)

var libraries = []library{onLastcall, onStock, onFx, onOklog}

func (l library) String() string {
	return [...]string{"lastcall", "controller-runtime", "Uber Fx", "oklog/run"}[l]
}

// A subject is a library and the way in which it is set up.
type subject struct {
	Library library
	// Careful gives a peer what a careful engineer would add to its defaults: a
	// preStop sleep, a timeout within the grace period, cleanups that start at the
	// signal, the release of the lease, a pause for Events, and a WaitGroup for
	// the goroutines of handlers.
	Careful bool
}

var (
	lastcall     = subject{Library: onLastcall}
	stock        = subject{Library: onStock}
	carefulStock = subject{onStock, true}

	managers = []subject{lastcall, stock, carefulStock} // the others know nothing of Kubernetes
	everyone = append(slices.Clone(managers), subject{onFx, false}, subject{onFx, true}, subject{onOklog, false}, subject{onOklog, true})
)

func (s subject) String() string {
	if s.Careful {
		return s.Library.String() + ", set up with care"
	}
	return s.Library.String()
}

const host = "127.0.0.1"

func runLastcall(a *app) error {
	cfg, opts, err := a.managerOptions()
	if err != nil {
		return err
	}
	opts.WebhookServer = webhookserver.New(webhookserver.Options{Host: host, Port: a.Port, CertDir: a.Dir})
	mgr, err := manager.New(cfg, opts, manager.Options{GracePeriod: a.Grace, DrainDelay: &a.DrainDelay})
	if err != nil {
		return err
	}
	outbox, err := flush.NewQueue("outbox", flush.SinkFunc[string](func(context.Context, []flush.Item[string]) (int, error) {
		deliver()
		return 1, nil
	}), flush.QueueOptions{})
	if err != nil {
		return err
	}
	a.send = outbox.Send
	err = mgr.Add(outbox)
	for i := range a.Hooks {
		err = errors.Join(err, mgr.Add(flush.NewRunnable(fmt.Sprint("hook-", i), flush.ShutdownFunc(a.cleanUp))))
	}
	if err != nil {
		return err
	}
	return a.runManager(manager.SetupSignalHandler(), mgr)
}

// runStock makes each cleanup a Runnable. It flushes the outbox after Start, since
// a Runnable would have ended before the last requests.
func runStock(a *app) error {
	cfg, opts, err := a.managerOptions()
	if err != nil {
		return err
	}
	opts.WebhookServer = webhook.NewServer(webhook.Options{Host: host, Port: a.Port, CertDir: a.Dir})
	if a.Subject.Careful {
		opts.GracefulShutdownTimeout = new(a.ceiling())
	}
	mgr, err := ctrl.NewManager(cfg, opts)
	if err != nil {
		return err
	}
	for range a.libraryHooks() {
		err = errors.Join(err, mgr.Add(stockHook(a.cleanUp)))
	}
	if a.Subject.Careful && a.Events > 0 {
		err = errors.Join(err, mgr.Add(stockHook(pauseForEvents)))
	}
	if err != nil {
		return err
	}
	defer a.openOutbox()()
	return a.runManager(ctrl.SetupSignalHandler(), mgr)
}

// pauseForEvents keeps the recorder alive for a while. It offers no way to wait
// for its writes.
func pauseForEvents(context.Context) error {
	time.Sleep(time.Second)
	return nil
}

// stockHook is a Runnable that does its work when the manager stops.
type stockHook func(context.Context) error

func (h stockHook) Start(ctx context.Context) error {
	<-ctx.Done()
	return h(context.WithoutCancel(ctx))
}

// NeedLeaderElection puts the hook in the group that stops first.
func (stockHook) NeedLeaderElection() bool { return false }

func (a *app) managerOptions() (*rest.Config, ctrl.Options, error) {
	ctrl.SetLogger(zap.New())
	cfg, err := clientcmd.BuildConfigFromFlags("", filepath.Join(a.Dir, "kubeconfig"))
	if err == nil {
		cfg.QPS = -1 // as ctrl.GetConfig sets it
	}
	return cfg, ctrl.Options{
		Metrics:        metricsserver.Options{BindAddress: "0"},
		LeaderElection: a.Leader, LeaderElectionID: a.Name, LeaderElectionNamespace: a.Name,
		LeaderElectionReleaseOnCancel: a.Subject != stock,
		Cache:                         cache.Options{DefaultNamespaces: map[string]cache.Config{a.Name: {}}},
		Controller:                    config.Controller{EnableWarmup: &a.Warmup},
	}, err
}

func (a *app) runManager(ctx context.Context, mgr ctrl.Manager) error {
	if a.Port != 0 {
		mgr.GetWebhookServer().Register("/work", a)
	}
	if a.Leader {
		err := ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(reconcile.Func(
			func(context.Context, ctrl.Request) (ctrl.Result, error) {
				reconciled.now()
				return ctrl.Result{}, nil
			}))
		if err != nil {
			return err
		}
	}
	recorder := mgr.GetEventRecorder("bench")
	go func() {
		mgr.GetCache().WaitForCacheSync(ctx) // Start has begun, also on a standby
		time.Sleep(settle)
		for i := range a.Events {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: a.Name, Name: fmt.Sprint("pod-", i)}}
			recorder.Eventf(pod, nil, corev1.EventTypeNormal, "Checked", "Check", "all is well")
		}
		ready.now()
	}()
	return mgr.Start(ctx)
}

// settle lets a subject's goroutines reach their waits before the signal.
const settle = 200 * time.Millisecond

// runFx stops the cleanups, then the server, then the outbox. Fx runs hooks one at
// a time, and this order is its fastest: requests in flight go on meanwhile.
func runFx(a *app) error {
	timeout := fx.DefaultTimeout
	if a.Subject.Careful {
		timeout = a.ceiling()
	}
	fx.New(fx.NopLogger, fx.StopTimeout(timeout), fx.Invoke(func(lc fx.Lifecycle) error {
		lc.Append(fx.StopHook(a.openOutbox()))
		if a.Port != 0 {
			serve, shutDown, err := a.listen()
			if err != nil {
				return err
			}
			lc.Append(fx.StartStopHook(func() { go func() { _ = serve() }() }, shutDown))
		}
		for range a.libraryHooks() {
			lc.Append(fx.Hook{OnStop: a.cleanUp})
		}
		lc.Append(fx.StartHook(func() { time.AfterFunc(settle, ready.now) }))
		return nil
	})).Run()
	return nil
}

// runOklog adds the cleanups before the server, as actors whose interrupt only
// cancels. They then run beside the drain, which is the fastest order.
func runOklog(a *app) error {
	var g run.Group
	g.Add(run.SignalHandler(context.Background(), syscall.SIGTERM))
	for range a.libraryHooks() {
		ctx, cancel := context.WithCancel(context.Background())
		g.Add(func() error {
			<-ctx.Done()
			return a.cleanUp(context.Background())
		}, func(error) { cancel() })
	}
	if a.Port != 0 {
		serve, shutDown, err := a.listen()
		if err != nil {
			return err
		}
		g.Add(serve, func(error) {
			ctx, cancel := context.WithTimeout(context.Background(), a.ceiling())
			defer cancel()
			_ = shutDown(ctx) // an interrupt has nowhere to return it
		})
	}
	defer a.openOutbox()()
	time.AfterFunc(settle, ready.now)
	if err := g.Run(); !errors.Is(err, run.ErrSignal) {
		return err
	}
	return nil
}

// listen makes the net/http server that the docs of both Fx and oklog/run use.
func (a *app) listen() (serve func() error, shutDown func(context.Context) error, err error) {
	listener, err := net.Listen("tcp", address(a.Port))
	server := &http.Server{Handler: a}
	serve = func() error {
		return server.ServeTLS(listener, filepath.Join(a.Dir, "tls.crt"), filepath.Join(a.Dir, "tls.key"))
	}
	return serve, server.Shutdown, err
}

func address(port int) string { return net.JoinHostPort(host, fmt.Sprint(port)) }
