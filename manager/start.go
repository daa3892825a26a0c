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
func (rs *runnables) at(index int, launch func() bool) bool {
	s := &rs.stages[index]
	if s.open {
		return launch()
	}
	s.queued = append(s.queued, launch)
	return true
}

func (rs *runnables) openStage(index int) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	s := &rs.stages[index]
	for _, launch := range s.queued {
		launch()
	}
	s.open, s.queued = true, nil
}

// start launches everything, and does not block.
func (m *Manager) start(signal context.Context) {
	w := m.window
	w.Go(w.UntilCachesStop(), window.Task{
		Kind: window.Cache, Name: "cache, probes and metrics",
		Run:      func(ctx context.Context) error { return m.runStock(ctx, signal) },
		Unlisted: true, IsFailedStart: failedToBind,
	})
	m.runnables.openStage(stageServers)
	m.runnables.openStage(stageCaches)
	w.Go(w.UntilSignal(), window.Task{
		Kind: window.Runnable, Name: "cache sync", Unlisted: true, Passive: true,
		Run: func(ctx context.Context) error { return m.startWhenSynced(ctx, signal) },
	})
	w.NameUnprotectedPorts(func() []int { return append(m.runnables.portsOfStockWebhooks(), m.ports...) })
	if m.pod == nil {
		m.logLimits()
	} else {
		m.pod.follow(signal, m.logLimits)
	}
}

// startWhenSynced waits for the caches, starts what runs on every replica, and
// joins the election.
func (m *Manager) startWhenSynced(ctx, signal context.Context) error {
	rs := m.runnables
	for _, c := range append(rs.awaitedCaches(), m) {
		synced := c.GetCache().WaitForCacheSync(ctx)
		if m.window.IsStopping() {
			return nil
		}
		if !synced {
			return errors.New("a cache failed to sync")
		}
	}
	close(rs.synced)
	rs.openStage(stageSynced)
	if m.election == nil {
		rs.lead()
	} else {
		m.election.start(signal, rs.lead)
	}
	return nil
}

func (rs *runnables) awaitedCaches() []hasCache {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return slices.Clone(rs.caches)
}

// lead starts the leader-only runnables. It reports false if it is too late.
func (rs *runnables) lead() bool {
	if !rs.leader.Begin() {
		return false
	}
	rs.openStage(stageElected)
	close(rs.elected)
	return true
}
