package eventqueue

import (
	"sync"

	"k8s.io/utils/lru"
)

// results remembers what the API server has been told of recent Events. The sink
// writes ahead of the queue, and looks here so that it asks for nothing twice and
// never lowers a count.
type results struct {
	mu     sync.Mutex
	byName *lru.Cache // of *result
}

type result struct {
	// turn is held during a write, since two workers may have counts of one Event.
	turn chan struct{}

	// These are the highest counts that were written and rejected. Each stands for
	// all lower counts too.
	written, rejected int32
	rejection         error
}

func newResults() *results { return &results{byName: lru.New(maxSeries)} }

func (r *results) of(m message) *result {
	known, ok := r.byName.Get(m.name())
	if !ok {
		known = &result{turn: make(chan struct{}, 1)}
		r.byName.Add(m.name(), known)
	}
	return known.(*result)
}

func (r *results) turn(m message) chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.of(m).turn
}

// lookUp tells whether m needs no more requests, and why it was rejected, if it was.
func (r *results) lookUp(m message) (settled bool, rejection error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch known := r.of(m); {
	case m.count() <= known.written:
		return true, nil
	case m.count() <= known.rejected:
		return true, known.rejection
	}
	return false, nil
}

// settle notes that m was rejected, or written if rejection is nil.
func (r *results) settle(m message, rejection error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.of(m); rejection == nil {
		known.written = max(known.written, m.count())
	} else {
		known.rejected, known.rejection = max(known.rejected, m.count()), rejection
	}
}
