package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"syscall"
	"time"

	"github.com/oklog/run"
	"go.uber.org/fx"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/kubeevents"
	"github.com/lastcall-k8s/lastcall/manager"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

// A subject is a way to run the application, and a column of the table.
type subject int

const (
	lastcall subject = iota
	stock
	uberFx
	oklogRun
)

var (
	everyone = []subject{lastcall, stock, uberFx, oklogRun}
	managers = []subject{lastcall, stock} // the others know nothing of Kubernetes
)

func (s subject) String() string {
	return [...]string{"lastcall", "controller-runtime", "Uber Fx", "oklog/run"}[s]
}

const host = "127.0.0.1"

func onLastcall(a *app) error {
	cfg, opts, err := a.managerOptions()
	if err != nil {
		return err
	}
	opts.WebhookServer = webhookserver.New(webhookserver.Options{Host: host, Port: a.Port, CertDir: a.Dir})
	mgr, err := manager.New(cfg, opts, manager.Options{GracePeriod: a.Grace, DrainDelay: &a.DrainDelay})
	if err != nil {
		return err
	}
	outbox, outboxErr := flush.NewQueue("outbox", flush.SinkFunc[string](func(context.Context, []flush.Item[string]) (int, error) {
		deliver()
		return 1, nil
	}), flush.QueueOptions{})
	recorder, recorderErr := kubeevents.NewRecorder(cfg, mgr.GetScheme(), "bench", flush.QueueOptions{})
	if err := errors.Join(outboxErr, recorderErr); err != nil {
		return err
	}
	a.send = outbox.Send
	err = errors.Join(mgr.Add(outbox), mgr.Add(recorder))
	for i := range a.Hooks {
		err = errors.Join(err, mgr.Add(flush.NewRunnable(fmt.Sprint("hook-", i), flush.ShutdownFunc(a.cleanUp))))
	}
	if err != nil {
		return err
	}
	return a.runManager(manager.SetupSignalHandler(), mgr, recorder)
}

// onStock makes each cleanup a Runnable. It flushes the outbox after Start, since
// a Runnable would have ended before the last requests.
func onStock(a *app) error {
	cfg, opts, err := a.managerOptions()
	if err != nil {
		return err
	}
	opts.WebhookServer = webhook.NewServer(webhook.Options{Host: host, Port: a.Port, CertDir: a.Dir})
	opts.GracefulShutdownTimeout = new(a.ceiling())
	mgr, err := ctrl.NewManager(cfg, opts)
	if err != nil {
		return err
	}
	for range a.Hooks {
		if err := mgr.Add(&stockHook{a}); err != nil {
			return err
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	context.AfterFunc(ctrl.SetupSignalHandler(), func() {
		time.Sleep(a.DrainDelay) // as a preStop sleep would
		stop()
	})
	defer a.openOutbox()()
	return a.runManager(ctx, mgr, mgr.GetEventRecorder("bench"))
}

type stockHook struct{ app *app }

func (h *stockHook) Start(ctx context.Context) error {
	<-ctx.Done()
	return h.app.cleanUp(context.WithoutCancel(ctx))
}

// NeedLeaderElection puts the hook in the group that stops first.
func (*stockHook) NeedLeaderElection() bool { return false }

func (a *app) managerOptions() (*rest.Config, ctrl.Options, error) {
	ctrl.SetLogger(zap.New())
	cfg, err := clientcmd.BuildConfigFromFlags("", filepath.Join(a.Dir, "kubeconfig"))
	if err == nil {
		cfg.QPS = -1 // as ctrl.GetConfig sets it
	}
	return cfg, ctrl.Options{
		Metrics:        metricsserver.Options{BindAddress: "0"},
		LeaderElection: a.Leader, LeaderElectionID: a.Name, LeaderElectionNamespace: a.Name,
		LeaderElectionReleaseOnCancel: true,
	}, err
}

func (a *app) runManager(ctx context.Context, mgr ctrl.Manager, recorder events.EventRecorder) error {
	if a.Port != 0 {
		mgr.GetWebhookServer().Register("/work", a)
	}
	go func() {
		<-mgr.Elected()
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

// onFx stops the cleanups, then the server, then the outbox. Fx runs hooks one at
// a time, and this order is its fastest: requests in flight go on meanwhile.
func onFx(a *app) error {
	fx.New(fx.NopLogger, fx.StopTimeout(a.ceiling()), fx.Invoke(func(lc fx.Lifecycle) error {
		lc.Append(fx.StopHook(a.openOutbox()))
		if a.Port != 0 {
			serve, shutDown, err := a.listen()
			if err != nil {
				return err
			}
			lc.Append(fx.StartStopHook(func() { go func() { _ = serve() }() }, shutDown))
		}
		for range a.Hooks {
			lc.Append(fx.Hook{OnStop: a.cleanUp})
		}
		lc.Append(fx.StartHook(func() { time.AfterFunc(settle, ready.now) }))
		return nil
	})).Run()
	return nil
}

// onRun adds the cleanups before the server, as actors whose interrupt only
// cancels. They then run beside the drain, which is the fastest order.
func onRun(a *app) error {
	var g run.Group
	g.Add(run.SignalHandler(context.Background(), syscall.SIGTERM))
	for range a.Hooks {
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
	shutDown = func(ctx context.Context) error {
		time.Sleep(a.DrainDelay) // as a preStop sleep would
		return server.Shutdown(ctx)
	}
	return serve, shutDown, err
}

func address(port int) string { return net.JoinHostPort(host, fmt.Sprint(port)) }
