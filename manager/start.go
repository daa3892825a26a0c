package manager

import (
	"context"
	"errors"
	"slices"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// The stages of the start, in the stock manager's order. Servers come before
// caches, whose sync may need a conversion webhook.
const (
	stageServers = iota
	stageCaches
	stageSynced // Runnables for every replica start, and so does warm-up.
	stageElected
	stageCount
)

// stage holds back its runnables until it opens.
type stage struct {
	open   bool
	queued []func() bool
}

// at calls launch now if the stage is open, and otherwise when it opens. The
// caller holds the lock.
func (m *Manager) at(index int, launch func() bool) bool {
	s := &m.stages[index]
	if s.open {
		return launch()
	}
	s.queued = append(s.queued, launch)
	return true
}

func (m *Manager) openStage(index int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := &m.stages[index]
	for _, launch := range s.queued {
		launch()
	}
	s.open, s.queued = true, nil
}

func (m *Manager) start(signal context.Context) {
	w := m.window
	w.Go(w.Support(), window.Task{
		Kind: window.Cache, Name: "cache, probes and metrics",
		Run:      func(ctx context.Context) error { return m.runStock(ctx, signal) },
		Unlisted: true, Due: w.CachesDue(), IsFailedStart: failedToBind,
	})
	m.openStage(stageServers)
	m.openStage(stageCaches)
	w.Go(w.Work(), window.Task{
		Kind: window.Runnable, Name: "cache sync", Unlisted: true,
		Run: func(ctx context.Context) error { return m.startWhenSynced(ctx, signal) },
	})
	w.NameUnprotectedPorts(m.expectedPorts)
	if m.pod == nil {
		m.logLimits()
	} else {
		m.pod.follow(signal, m.logLimits)
	}
}

func (m *Manager) startWhenSynced(ctx, signal context.Context) error {
	m.mu.Lock()
	caches := slices.Concat(m.caches, []hasCache{m})
	m.mu.Unlock()
	for _, c := range caches {
		synced := c.GetCache().WaitForCacheSync(ctx)
		if m.window.IsStopping() {
			return nil
		}
		if !synced {
			return errors.New("a cache failed to sync")
		}
	}
	close(m.synced)
	m.openStage(stageSynced)
	if m.election == nil {
		m.lead()
	} else {
		m.election.start(signal, m.lead)
	}
	return nil
}

// lead starts the leader-only runnables. It reports false if it is too late.
func (m *Manager) lead() bool {
	if m.window.IsStopping() || m.leader.Work().Err() != nil {
		return false
	}
	m.openStage(stageElected)
	close(m.elected)
	return true
}
