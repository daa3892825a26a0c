package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

type hasCache interface{ GetCache() cache.Cache }

type hasWarmup interface {
	Warmup(context.Context) error
}

// runnables holds what was added to a manager, and starts each at its stage.
type runnables struct {
	window *window.Window
	// work is the context of runnables: the window's, ended also by BaseContext.
	work    context.Context
	endWork context.CancelCauseFunc
	// leader holds what runs only while this replica leads.
	leader *window.Group
	// synced is closed when the caches have synced, and elected when leader work has started.
	synced, elected chan struct{}

	mu                sync.Mutex
	stages            [stageCount]stage
	caches            []hasCache            // These are the ones that the start waits for.
	servers           map[*window.Part]bool // These are lastcall's own servers.
	stockWebhookPorts []int
}

func newRunnables(w *window.Window, synced chan struct{}) *runnables {
	rs := &runnables{window: w, synced: synced, elected: make(chan struct{}), servers: map[*window.Part]bool{}}
	rs.work, rs.endWork = context.WithCancelCause(w.UntilSignal())
	rs.leader = w.NewGroup(rs.work)
	return rs
}

// Add takes any runnable that the stock manager does, and starts it at the same
// point. It registers the hook of a server or a flush.Runnable, and a queue, at
// once. It fails once the shutdown has begun.
//
// A server from package serve or webhookserver is drained, and so is
// controller-runtime's own *manager.Server. If the runnable has an OnShutdown
// method, that is called when its Start has returned; see flush.AppShutdown.
func (m *Manager) Add(runnable crmanager.Runnable) error {
	r, isBackend := window.Unwrap(runnable)
	if guard.IsNil(r) {
		return errors.New("the runnable is nil")
	}
	task, part := taskFor(m.window, r), window.PartOf(r)
	if server, ok := r.(*crmanager.Server); ok {
		part = &window.Part{Name: task.Name, Server: serverSteps(server)}
		task = part.Task(part.Start)
	}
	task.Backend = isBackend
	_, task.AfterRunnables = r.(webhook.Server) // The runnables' last writes may need it.
	switch {
	case m.started.Load():
		task.IsFailedStart = nil // The manager has started, whatever becomes of this runnable.
	case task.IsFailedStart == nil:
		task.IsFailedStart = failedToBind
	}
	return m.runnables.add(r, part, task)
}

// failedToBind recognises a port in use, also if the caches synced before that showed.
func failedToBind(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "listen"
}

// add places r, which runs as task. A plain runnable has no part.
func (rs *runnables) add(r crmanager.Runnable, part *window.Part, task window.Task) error {
	tooLate := fmt.Errorf("adding %q: %w", task.Name, window.ErrOpened)

	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.window.IsStopping() {
		return tooLate
	}
	if part != nil {
		if err := rs.window.Join(part); err != nil {
			return err
		}
	}
	if !rs.place(r, part, task) {
		return tooLate
	}
	return nil
}

// place chooses when a runnable starts, as the stock manager does: the first match
// wins. It reports false if it is too late. The caller holds the lock.
func (rs *runnables) place(r crmanager.Runnable, part *window.Part, task window.Task) bool {
	w := rs.window
	if part != nil && part.Server != nil {
		return rs.placeServer(r, part, task)
	}
	switch r := r.(type) {
	case *flush.Runnable:
		return true // Its Start only waits, and waking it at the signal would delay the hooks.
	case hasCache:
		return rs.placeCache(r, task)
	case cache.Cache: // It starts like any other runnable, but others read it until they end.
		task.Kind = window.Cache
		stage := stageSynced
		if needsLease(r, task) {
			stage = stageElected
		}
		return rs.at(stage, func() bool { return w.Go(w.UntilCachesStop(), task) })
	case *webhook.DefaultServer:
		return rs.placeStockWebhookServer(r, task)
	case webhook.Server:
		if part == nil { // One of ours that has no server is disabled.
			return rs.placeForeignServer(task)
		}
	}

	if r, ok := r.(hasWarmup); ok {
		ctx := rs.work
		warmup := window.Task{Kind: task.Kind, Name: task.Name + " (warm-up)", Run: r.Warmup, Unlisted: true, IsFailedStart: task.IsFailedStart}
		if task.Kind == window.Controller {
			warmup.Run = ignoringInterruptedSync(r.Warmup)
		}
		if needsLease(r, task) {
			ctx = rs.leader.UntilSignal() // A warmed-up controller stops only when this context ends too.
		}
		rs.at(stageSynced, func() bool { return w.Go(ctx, warmup) })
	}
	if needsLease(r, task) {
		return rs.at(stageElected, func() bool { return rs.leader.Go(task) })
	}
	return rs.at(stageSynced, func() bool { return w.Go(rs.work, task) })
}

func needsLease(runnable any, task window.Task) bool {
	r, ok := runnable.(crmanager.LeaderElectionRunnable)
	return !task.Backend && (!ok || r.NeedLeaderElection())
}

// placeCache places a cluster or another holder of a cache. The start waits for
// those that were added before it. A later one is asked to sync too, as the stock
// manager does, but nothing depends on the answer.
func (rs *runnables) placeCache(r hasCache, task window.Task) bool {
	w, start := rs.window, task.Run
	task.Kind = window.Cache
	if rs.stages[stageCaches].open {
		task.Run = func(ctx context.Context) error {
			go r.GetCache().WaitForCacheSync(ctx)
			return start(ctx)
		}
	} else {
		rs.caches = append(rs.caches, r)
	}
	return rs.at(stageCaches, func() bool { return w.Go(w.UntilCachesStop(), task) })
}

// placeServer places a server that the window drains. It may be added twice: as
// the WebhookServer option, and by hand.
func (rs *runnables) placeServer(r crmanager.Runnable, part *window.Part, task window.Task) bool {
	if rs.servers[part] {
		return true
	}
	rs.servers[part] = true
	if _, isWebhook := r.(webhook.Server); !isWebhook && needsLease(r, task) {
		return rs.at(stageElected, func() bool { return rs.leader.Go(task) })
	}
	return rs.at(stageServers, func() bool { return rs.window.Go(rs.work, task) })
}

func (rs *runnables) placeStockWebhookServer(server *webhook.DefaultServer, task window.Task) bool {
	if task.IsFailedStart != nil {
		task.IsFailedStart = func(error) bool { return true } // It can fail only on its certificate or its port.
	}
	if len(rs.stockWebhookPorts) == 0 {
		rs.window.Log().Info("The stock webhook server cancels its requests when it stops listening; webhookserver.New does not")
	}
	rs.stockWebhookPorts = append(rs.stockWebhookPorts, cmp.Or(server.Options.Port, webhook.DefaultPort))
	return rs.placeForeignServer(task)
}

func (rs *runnables) portsOfStockWebhooks() []int {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return slices.Clone(rs.stockWebhookPorts)
}

// placeForeignServer gives the drain delay to a server that stops accepting as
// soon as its context ends.
func (rs *runnables) placeForeignServer(task window.Task) bool {
	return rs.at(stageServers, func() bool { return rs.window.Go(rs.work, window.ForeignServer(task)) })
}
