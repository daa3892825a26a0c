package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

type hasCache interface{ GetCache() cache.Cache }

type hasWarmup interface {
	Warmup(context.Context) error
}

// Add takes any runnable that the stock manager does, and starts it at the same
// point. It registers the hook of a server or a flush.Runnable, and a queue, at
// once. It fails once the shutdown has begun.
//
// A server from package serve or webhookserver is drained, and so is
// controller-runtime's own *manager.Server.
func (m *Manager) Add(r crmanager.Runnable) error {
	if window.IsNil(r) {
		return errors.New("the runnable is nil")
	}
	task, part := taskFor(r), window.PartOf(r)
	if server, ok := r.(*crmanager.Server); ok {
		if steps := serverSteps(server); steps != nil {
			part = &window.Part{Name: task.Name, Server: steps}
			task = part.Task(part.Start)
		}
	}
	switch {
	case m.started.Load():
		task.IsFailedStart = nil // The manager has started, whatever becomes of this runnable.
	case task.IsFailedStart == nil:
		task.IsFailedStart = failedToBind
	}
	tooLate := fmt.Errorf("adding %q: %w", task.Name, window.ErrOpened)

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.window.IsStopping() {
		return tooLate
	}
	if part != nil {
		if err := m.window.Join(part); err != nil {
			return err
		}
	}
	if !m.place(r, part, task) {
		return tooLate
	}
	return nil
}

// failedToBind recognises a port in use, also if the caches synced before that showed.
func failedToBind(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "listen"
}

// place chooses when a runnable starts, as the stock manager does: the first match
// wins. It reports false if it is too late. The caller holds the lock.
func (m *Manager) place(r crmanager.Runnable, part *window.Part, task window.Task) bool {
	w := m.window
	if part != nil && part.Server != nil {
		return m.placeServer(r, part, task)
	}
	switch r := r.(type) {
	case *flush.Runnable:
		return true // Its Start only waits, and waking it at the signal would delay the hooks.
	case *crmanager.Server:
		if !r.NeedLeaderElection() {
			return m.placeForeignServer(task)
		}
	case hasCache:
		return m.placeCache(r, task)
	case *webhook.DefaultServer:
		return m.placeStockWebhookServer(r, task)
	case webhook.Server:
		if part == nil { // One of ours that has no server is disabled.
			return m.placeForeignServer(task)
		}
	}

	if r, ok := r.(hasWarmup); ok {
		warmup, ctx := task, m.work
		warmup.Name, warmup.Run, warmup.Unlisted = task.Name+" (warm-up)", r.Warmup, true
		if task.Kind == window.Controller {
			warmup.Run = ignoringInterruptedSync(r.Warmup)
		}
		if needsLease(r) {
			ctx = m.leader.Work() // A warmed-up controller stops only when this context ends too.
		}
		m.at(stageSynced, func() bool { return w.Go(ctx, warmup) })
	}
	if needsLease(r) {
		return m.at(stageElected, func() bool { return m.leader.Go(task) })
	}
	return m.at(stageSynced, func() bool { return w.Go(m.work, task) })
}

func needsLease(runnable any) bool {
	r, ok := runnable.(crmanager.LeaderElectionRunnable)
	return !ok || r.NeedLeaderElection()
}

// placeCache places a cluster or another holder of a cache. The start waits for
// those that were added before it. A later one is asked to sync too, as the stock
// manager does, but nothing depends on the answer.
func (m *Manager) placeCache(r hasCache, task window.Task) bool {
	w, start := m.window, task.Run
	task.Kind, task.Due = window.Cache, w.CachesDue()
	if m.stages[stageCaches].open {
		task.Run = func(ctx context.Context) error {
			go r.GetCache().WaitForCacheSync(ctx)
			return start(ctx)
		}
	} else {
		m.caches = append(m.caches, r)
	}
	return m.at(stageCaches, func() bool { return w.Go(w.Support(), task) })
}

// placeServer places a server that the window drains. It may be added twice: as
// the WebhookServer option, and by hand.
func (m *Manager) placeServer(r crmanager.Runnable, part *window.Part, task window.Task) bool {
	if m.servers[part] {
		return true
	}
	m.servers[part] = true
	if _, isWebhook := r.(webhook.Server); !isWebhook && needsLease(r) {
		return m.at(stageElected, func() bool { return m.leader.Go(task) })
	}
	return m.at(stageServers, func() bool { return m.window.Go(m.work, task) })
}

func (m *Manager) placeStockWebhookServer(server *webhook.DefaultServer, task window.Task) bool {
	if task.IsFailedStart != nil {
		task.IsFailedStart = func(error) bool { return true } // It can fail only on its certificate or its port.
	}
	if len(m.stockWebhookPorts) == 0 {
		m.log.Info("The stock webhook server cancels its requests when the drain delay ends; webhookserver.New does not")
	}
	m.stockWebhookPorts = append(m.stockWebhookPorts, cmp.Or(server.Options.Port, webhook.DefaultPort))
	return m.placeForeignServer(task)
}

// placeForeignServer gives the drain delay to a server that stops accepting as
// soon as its context ends.
func (m *Manager) placeForeignServer(task window.Task) bool {
	w, start := m.window, task.Run
	ctx, cancel := context.WithCancelCause(w.Live())
	task.Kind, task.OnReturn = window.KindServer, func() { cancel(nil) }
	task.Run = func(ctx context.Context) error {
		go func() {
			select {
			case <-w.DelayOver():
				cancel(context.Cause(w.Work()))
			case <-ctx.Done():
			}
		}()
		return start(ctx)
	}
	return m.at(stageServers, func() bool { return w.Go(ctx, task) })
}
