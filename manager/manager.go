package manager

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/report"
	"github.com/lastcall-k8s/lastcall/internal/window"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

// ErrShuttingDown is what context.Cause gives in a runnable or a reconcile that
// was cancelled by the signal. After a failure it gives that failure instead.
// It also matches context.Canceled.
var ErrShuttingDown = window.ErrShuttingDown

// stock is controller-runtime's own manager. It keeps the cluster's cache and
// clients, the probes and the metrics, runs nothing else, and stops last.
type stock = ctrl.Manager

// Manager is a ctrl.Manager whose shutdown is lastcall's.
type Manager struct {
	stock
	// plainStock is stock before its Event recorders were replaced.
	plainStock ctrl.Manager
	// cache is the cluster's real cache. The stock manager has an [unawaitedCache].
	cache cache.Cache

	log       logr.Logger
	window    *window.Window
	runnables *runnables
	pod       *ownPod         // It is nil outside a Pod.
	election  *leaderElection // It is nil without leader election.
	base      context.Context // It comes from the BaseContext option.
	ports     []int           // These are the ports of the probes, the metrics and pprof.

	// These two do their work on the first call only.
	getWebhookServer func() webhook.Server
	logLimits        func()

	started atomic.Bool
	report  atomic.Pointer[Report]
}

var _ ctrl.Manager = (*Manager)(nil)

// New is ctrl.NewManager with lastcall's shutdown. A nil opts.WebhookServer
// defaults to package webhookserver's, and opts.GracefulShutdownTimeout lowers the
// ceiling, or is the ceiling if no grace period is known.
func New(cfg *rest.Config, opts ctrl.Options, shutdown Options) (*Manager, error) {
	if cfg == nil {
		return nil, errors.New("must specify Config") // These are the stock manager's words.
	}
	limits, err := shutdown.budget(opts.GracefulShutdownTimeout)
	if err != nil {
		return nil, err
	}
	given := opts.Logger
	chooseLog := func() logr.Logger { return process.FirstLog(given, process.FrameworkLog()) }
	if given.GetSink() == nil {
		opts.Logger = logf.Log
	}
	m := &Manager{base: context.Background(), ports: configuredPorts(opts)}
	if opts.BaseContext != nil {
		m.base = opts.BaseContext()
	}
	synced := make(chan struct{})
	m.window = window.New(window.Config{
		Budget: limits, Log: func() logr.Logger { return chooseLog().WithName("lastcall") }, Values: m.base,
		OnPhase: m.enterPhase, OnResult: m.writeReport,
		RunHooksOnFailure: shutdown.RunHooksOnFailure, Started: synced,
	})
	m.log, m.runnables = m.window.Log(), newRunnables(m.window, synced)
	m.logLimits = sync.OnceFunc(func() { m.writeLimits(opts.GracefulShutdownTimeout) })

	// All that can be refused comes before the stock manager binds its ports.
	if err := m.setWebhookServer(opts.WebhookServer); err != nil {
		return nil, err
	}
	if err := m.setElection(cfg, &opts, chooseLog); err != nil {
		return nil, err
	}
	if m.pod, err = findOwnPod(cfg, m.window); err != nil {
		return nil, err
	}
	if m.stock, err = ctrl.NewManager(cfg, m.stockOptions(opts)); err != nil {
		return nil, err
	}
	if err := m.queueEvents(opts); err != nil {
		return nil, err
	}
	return m, m.AddReadyzCheck("lastcall", func(*http.Request) error {
		if m.window.IsStopping() {
			return errors.New("shutting down")
		}
		return nil
	})
}

// setWebhookServer keeps the stock rule that the server runs only if somebody
// asks for it. Its state is cleaned up either way.
func (m *Manager) setWebhookServer(server webhook.Server) error {
	if server == nil {
		server = webhookserver.New(webhookserver.Options{})
	}
	m.getWebhookServer = sync.OnceValue(func() webhook.Server {
		_ = m.Add(server) // Join has checked the server, so Add fails only after the signal.
		return server
	})
	if part := window.PartOf(server); part != nil {
		return m.window.Join(part)
	}
	return nil
}

// GetWebhookServer returns the webhook server, and adds it on the first call.
func (m *Manager) GetWebhookServer() webhook.Server { return m.getWebhookServer() }

// GetCache returns the cache, which stays live until the queues have closed.
func (m *Manager) GetCache() cache.Cache { return m.cache }

// GetFieldIndexer returns the cache's field indexer.
func (m *Manager) GetFieldIndexer() client.FieldIndexer { return m.cache }

// Elected is closed when leader-only runnables have been started. That never
// happens after the signal.
//
// The manager cannot see the work that a program starts behind this channel. So once
// Elected has been called, the lease is not released early, but when all else has ended.
func (m *Manager) Elected() <-chan struct{} {
	m.runnables.leader.NoteHiddenWork()
	return m.runnables.elected
}

// Start runs everything that was added, and the shutdown when ctx ends or
// something fails. It returns at the ceiling at the latest, and the process
// should then exit. The error names all that failed, overran or was abandoned.
func (m *Manager) Start(ctx context.Context) error {
	if m.started.Swap(true) {
		return errors.New("manager already started")
	}
	stopWatchingBase := func() bool { return false }
	result := m.window.Run(ctx, func() {
		stopWatchingBase = context.AfterFunc(m.base, func() {
			if !m.window.IsStopping() { // The base is often the signal's own context.
				m.runnables.endWork(context.Cause(m.base))
			}
		})
		m.start(ctx)
	})
	stopWatchingBase()
	return result.Err
}

func (m *Manager) writeReport(result window.Result) {
	account := report.Of(result)
	m.report.Store(publicReport(account))
	m.writeTerminationLog(account)
}

// Report returns the account of the shutdown, or nil until Start has returned.
func (m *Manager) Report() *Report { return m.report.Load() }

func (m *Manager) enterPhase(phase window.Phase) {
	limits := m.window.Limits()
	recordPhase(phase)
	ceilingGauge.Set(limits.Ceiling.Seconds())
	if phase == window.Draining {
		m.writeTerminationLog(report.Stopping(limits))
		m.logLimits() // The Pod may not have answered yet.
	}
}

func (m *Manager) writeTerminationLog(r report.Report) {
	r.Write(m.log, m.pod.logFile())
}

// writeLimits logs the limits, and says so if they override the timeout.
func (m *Manager) writeLimits(timeout *time.Duration) {
	m.window.LogLimits()
	if ceiling := m.window.Limits().Ceiling; timeout != nil && *timeout != ceiling {
		m.log.Info("GracefulShutdownTimeout is overridden: it can only lower the ceiling",
			"timeout", timeout.String(), "ceiling", ceiling.String())
	}
}
