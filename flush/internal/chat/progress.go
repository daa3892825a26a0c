package chat

import "github.com/lastcall-k8s/lastcall/flush"

// progress is what a later Deliver has to know about an unfinished message.
type progress struct {
	// parts counts those parts of a long message that have arrived.
	parts int
	// suspects, if not 0, says that a digest has failed, perhaps because of one of
	// so many messages, starting with this one.
	suspects int
	// failed is set if a call that started with this message has failed.
	failed bool
	// posted is set if the message arrived in a digest, but could not be counted
	// because one before it had to be rejected first.
	posted bool
}

// remembered is how many of the latest messages a memory is sure to keep. It holds
// twice as many at most.
const remembered = 4096

// memory holds the progress of messages. A sink is not told when a queue parks or
// abandons one, so it forgets the oldest. The zero value is empty.
type memory struct{ newer, older map[key]progress }

type key struct{ id, text string }

func (m *memory) recall(item flush.Item[string]) progress {
	if p, ok := m.newer[key{item.ID, item.Value}]; ok {
		return p
	}
	return m.older[key{item.ID, item.Value}]
}

func (m *memory) remember(item flush.Item[string], p progress) {
	if m.newer == nil || len(m.newer) == remembered {
		m.newer, m.older = map[key]progress{}, m.newer
	}
	m.newer[key{item.ID, item.Value}] = p
}

func (m *memory) forget(item flush.Item[string]) {
	delete(m.newer, key{item.ID, item.Value})
	delete(m.older, key{item.ID, item.Value})
}
