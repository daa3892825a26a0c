package eventqueue

import (
	"sync"
	"time"

	"k8s.io/utils/lru"
)

// denialLife is how long a 403 stands for a new request. It is also how long an
// Event may take to notice a permission that has been given.
const denialLife = 10 * time.Second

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

	// denial is the last 403, until the queue has been told of it.
	denial   error
	deniedAt time.Time
}

func (r *result) isDenied() bool { return time.Since(r.deniedAt) < denialLife }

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

// needsRequest tells whether m is worth a request now. One that has just been
// denied is, only if the queue knows that and has put it first all the same.
func (r *results) needsRequest(m message, isFirst bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.of(m)
	return m.count() > max(known.written, known.rejected) && (!known.isDenied() || isFirst && known.denial == nil)
}

// keepDenial keeps err for the queue, which may come to m only in a later call.
func (r *results) keepDenial(m message, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.of(m)
	known.denial, known.deniedAt = err, time.Now()
}

// hasDenial tells whether takeDenial would return an error.
func (r *results) hasDenial(m message) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.of(m)
	return known.isDenied() && known.denial != nil
}

// takeDenial returns, once, what keepDenial was given lately, or else nil.
func (r *results) takeDenial(m message) (denial error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.of(m); known.isDenied() {
		denial, known.denial = known.denial, nil
	}
	return denial
}
