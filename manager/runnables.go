package manager

import (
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

// The stages of the start, in the stock manager's order. Servers come before
// caches, whose sync may need a conversion webhook.
const (
	stageServers = iota
	stageCaches
	stageSynced // runnables for every replica, and warm-up
	stageElected
	stageCount
)

type stage struct {
	open   bool
	queued []func() bool
	caches []hasCache
}

type hasCache interface{ GetCache() cache.Cache }

type hasWarmup interface {
	Warmup(context.Context) error
}

// Add takes any runnable that the stock manager does, and starts it at the same
// point. It registers the hook of a server or a flush.Runnable, and a queue, at
// once. It fails once the shutdown has begun.
func (m *Manager) Add(r crmanager.Runnable) error {
	if window.IsNil(r) {
		return errors.New("the runnable is nil")
	}
	task := window.Task{Run: r.Start}
	task.Name, task.Kind = describe(r)
	part := window.PartOf(r)
	if part != nil {
		task = part.Task(r.Start)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.window.IsStopping() {
		return fmt.Errorf("adding %q: %w", task.Name, window.ErrOpened)
	}
	if part != nil {
		if err := m.window.Join(part); err != nil || m.addedBefore(r) {
			return err
		}
	}
	if _, onlyWaits := r.(*flush.Runnable); onlyWaits {
		return nil // waking its Start at the signal would only delay the hooks
	}
	task.OnFailure = m.onFailure(!m.started.Load())
	if !m.place(r, task, part != nil && part.Server != nil) {
		return fmt.Errorf("adding %q: %w", task.Name, window.ErrOpened)
	}
	return nil
}

// addedBefore lets a server be both the WebhookServer option and added by hand.
func (m *Manager) addedBefore(r crmanager.Runnable) bool {
	if !isPointer(r) {
		return false
	}
	before := m.added[r]
	m.added[r] = true
	return before
}

// place sorts a runnable as the stock manager does: the first match wins.
func (m *Manager) place(r crmanager.Runnable, task window.Task, ownServer bool) bool {
	w := m.window
	switch r := r.(type) {
	case *crmanager.Server:
		if !r.NeedLeaderElection() {
			return m.addForeignServer(task)
		}
	case hasCache:
		task.Kind, task.Due = window.Cache, w.CachesDue()
		m.stages[stageCaches].caches = append(m.stages[stageCaches].caches, r)
		return m.at(stageCaches, func() bool { return w.Go(w.Support(), task) })
	case webhook.Server:
		if ownServer {
			m.hasServer.Store(true)
			return m.at(stageServers, func() bool { return w.Go(m.work, task) })
		}
		if _, isStock := r.(*webhook.DefaultServer); isStock {
			if !m.started.Load() {
				task.OnFailure = w.Abort // it fails on its certificate or its port, perhaps after the caches have synced
			}
			m.logStockServer.Do(func() {
				m.log.Info("The stock webhook server cancels its requests when the drain delay ends; webhookserver.New does not")
			})
		}
		return m.addForeignServer(task)
	}

	needsLease := true
	if r, ok := r.(crmanager.LeaderElectionRunnable); ok {
		needsLease = r.NeedLeaderElection()
	}
	if r, ok := r.(hasWarmup); ok {
		warmup, ctx := task, m.work
		warmup.Name, warmup.Run, warmup.Unlisted = task.Name+" (warm-up)", r.Warmup, true
		if needsLease {
			ctx = m.leader.ctx // a warmed-up controller stops only when this context ends too
		}
		m.at(stageSynced, func() bool { return w.Go(ctx, warmup) })
	}
	if needsLease {
		return m.at(stageElected, func() bool { return m.leader.launch(w, task) })
	}
	return m.at(stageSynced, func() bool { return w.Go(m.work, task) })
}

// addForeignServer gives the drain delay to a server that stops accepting as
// soon as its context ends.
func (m *Manager) addForeignServer(task window.Task) bool {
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
	m.hasServer.Store(true)
	return m.at(stageServers, func() bool { return w.Go(ctx, task) })
}

// at calls launch now if the stage is open, and otherwise when it opens.
func (m *Manager) at(index int, launch func() bool) bool {
	s := &m.stages[index]
	if s.open {
		return launch()
	}
	s.queued = append(s.queued, launch)
	return true
}

// openStage launches what was queued, and returns the stage's caches.
func (m *Manager) openStage(index int) []hasCache {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := &m.stages[index]
	for _, launch := range s.queued {
		launch()
	}
	s.open, s.queued = true, nil
	return s.caches
}

func (m *Manager) start() {
	w, onFailure := m.window, m.onFailure(true)
	w.Go(w.Support(), window.Task{
		Kind: window.Cache, Name: "cache, probes and metrics", Run: m.runStock,
		Unlisted: true, Due: w.CachesDue(), OnFailure: onFailure,
	})
	m.openStage(stageServers)
	caches := append(m.openStage(stageCaches), m)
	w.Go(w.Work(), window.Task{
		Kind: window.Runnable, Name: "cache sync", Unlisted: true, OnFailure: onFailure,
		Run: func(ctx context.Context) error { return m.startWhenSynced(ctx, caches) },
	})
	if m.pod == nil {
		m.logLimits()
	} else {
		m.pod.follow(m.logLimits)
	}
}

func (m *Manager) startWhenSynced(ctx context.Context, caches []hasCache) error {
	for _, c := range caches {
		synced := c.GetCache().WaitForCacheSync(ctx)
		if m.window.IsStopping() {
			return nil
		}
		if !synced {
			return errors.New("a cache failed to sync")
		}
	}
	m.synced.Store(true)
	m.openStage(stageSynced)
	if m.election == nil {
		m.lead()
	} else {
		m.election.start()
	}
	return nil
}

// lead starts the leader-only runnables, unless it is too late.
func (m *Manager) lead() {
	if !m.window.IsStopping() && m.leader.ctx.Err() == nil {
		m.openStage(stageElected)
		close(m.leader.elected)
	}
}

// onFailure decides what a runnable's error, before any signal, leads to.
func (m *Manager) onFailure(addedBeforeStart bool) func(error) {
	return func(err error) {
		switch {
		case !m.synced.Load() || addedBeforeStart && failedToBind(err):
			m.window.Abort(err)
		case m.hooksOnFailure:
			m.window.FailAsSignal(err)
		default:
			m.window.Fail(err)
		}
	}
}

// failedToBind recognises a failed start also when the caches were quicker.
func failedToBind(err error) bool {
	op, isOp := errors.AsType[*net.OpError](err)
	return window.IsFailedStart(err) || isOp && op.Op == "listen"
}
