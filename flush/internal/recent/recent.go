// Package recent holds what a sink remembers about unfinished messages. A sink
// is not told when a queue parks or abandons one, so the memory needs a bound.
package recent

import "sync"

// Capacity is how many of the latest entries a [Map] is sure to keep. It holds
// twice as many at most.
const Capacity = 4096

// Map forgets its oldest entries. The zero value is empty, and it is safe for
// concurrent use.
type Map[K comparable, V any] struct {
	mu           sync.Mutex
	newer, older map[K]V
}

// Get returns the value of key, or the zero value.
func (m *Map[K, V]) Get(key K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	if value, ok := m.newer[key]; ok {
		return value
	}
	return m.older[key]
}

// Set stores a value.
func (m *Map[K, V]) Set(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.newer == nil || len(m.newer) == Capacity {
		m.newer, m.older = map[K]V{}, m.newer
	}
	m.newer[key] = value
}

// Delete forgets key.
func (m *Map[K, V]) Delete(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.newer, key)
	delete(m.older, key)
}
