package eventqueue

import (
	"maps"
	"slices"
	"sync"
)

// untried holds the queued Events for which no request has been made.
type untried struct {
	mu     sync.Mutex
	byName map[string]message // with the highest count
}

func (u *untried) add(m message) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.byName[m.name()] = m
}

func (u *untried) remove(m message) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if known, ok := u.byName[m.name()]; ok && known.count() <= m.count() {
		delete(u.byName, m.name())
	}
}

func (u *untried) all() []message {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Collect(maps.Values(u.byName))
}
