package eventqueue

import (
	"context"
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// maxSamples is how many namespaces are tried from the latest Events, and again
// from a batch.
const maxSamples = 16

// permission tells a namespace that is off limits, whose Events must not hold up
// the others, from missing permission as such, for which Events are kept.
type permission struct {
	client client

	mu      sync.Mutex
	allowed message            // the last Event that was allowed, or nil
	recent  map[string]message // by namespace; they may be far behind the batch
}

// notice is told of each Event that enters the queue.
func (p *permission) notice(m message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.recent[m.namespace()] = m
	for namespace := range p.recent {
		if len(p.recent) <= maxSamples {
			return
		}
		if namespace != m.namespace() {
			delete(p.recent, namespace)
		}
	}
}

func (p *permission) noteAllowed(m message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.allowed = m
}

// existsElsewhere tells whether Events may be created in some namespace, although
// those in refused may not.
func (p *permission) existsElsewhere(ctx context.Context, refused []*write, batch []message) bool {
	p.mu.Lock()
	allowed, samples := p.allowed, maps.Clone(p.recent)
	p.mu.Unlock()
	if allowed != nil && p.client.mayCreate(ctx, allowed) {
		return true
	}

	// In a random order, so that a retry gets to other namespaces.
	for _, i := range rand.Perm(len(batch)) {
		if len(samples) < 2*maxSamples {
			samples[batch[i].namespace()] = batch[i]
		}
	}
	for _, w := range refused {
		delete(samples, w.namespace())
	}
	var found atomic.Bool
	var group errgroup.Group
	group.SetLimit(maxInFlight)
	for _, m := range samples {
		group.Go(func() error {
			if p.client.mayCreate(ctx, m) {
				p.noteAllowed(m)
				found.Store(true)
			}
			return nil
		})
	}
	_ = group.Wait() // Nothing returns an error.
	return found.Load()
}
