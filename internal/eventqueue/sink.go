package eventqueue

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
)

// maxInFlight is how many requests one worker of the queue makes at once.
const maxInFlight = 16

// The stages of a shutdown.
const (
	running  int32 = iota
	draining       // Events may still be recorded.
	closing        // No more Events will come.
)

// sink writes Events to the API server.
type sink[M message] struct {
	client     client
	bestEffort bool
	results    *results
	permission *permission
	stage      atomic.Int32
}

func newSink[M message](c client, bestEffort bool) *sink[M] {
	return &sink[M]{
		client: c, bestEffort: bestEffort, results: newResults(),
		permission: &permission{client: c, recent: map[string]message{}},
	}
}

// write is one attempt to bring an Event up to date.
type write struct {
	message             // with the Event's highest count in the batch
	probablyExists bool // A lower count came before the batch.
	err            error
}

// Deliver writes several Events at once. The queue takes only one failure from a
// call and offers the rest again, which then costs no second request.
func (k *sink[M]) Deliver(ctx context.Context, items []flush.Item[M]) (int, error) {
	stage := k.stage.Load()
	var writes []*write
	if settled, _ := k.results.lookUp(items[0].Value); !settled {
		writes = k.writeAhead(ctx, items)
	}
	for n, item := range items {
		m := item.Value
		if settled, rejection := k.results.lookUp(m); rejection != nil {
			return n, flush.Permanent(describe(m, rejection))
		} else if settled {
			continue
		}
		i := slices.IndexFunc(writes, func(w *write) bool { return w.name() == m.name() })
		if i < 0 || writes[i].err == nil {
			return n, nil
		}
		err := describe(m, writes[i].err)
		if lacksPermission(err) && k.othersMayFollow(stage, item.Time) {
			return n, err
		}
		return n, classify(err)
	}
	return len(items), nil
}

func describe(m message, err error) error { return fmt.Errorf("writing Event %q: %w", m.reason(), err) }

// othersMayFollow tells whether it is too early to say that no namespace is
// allowed. The queue would then pause for long, or give up if it is stopping,
// while an allowed Event may be just behind this one.
func (k *sink[M]) othersMayFollow(stageBefore int32, recorded time.Time) bool {
	if k.stage.Load() == running {
		return time.Since(recorded) < time.Second
	}
	return stageBefore != closing
}

// writeAhead writes the first few Events that need it, and returns the attempts.
func (k *sink[M]) writeAhead(ctx context.Context, items []flush.Item[M]) []*write {
	batch := make([]message, len(items))
	for i, item := range items {
		batch[i] = item.Value
	}
	writes := k.choose(batch)
	k.writeAll(ctx, writes)

	refused := slices.DeleteFunc(slices.Clone(writes), func(w *write) bool { return !lacksPermission(w.err) })
	if len(refused) > 0 && !k.bestEffort && k.permission.existsElsewhere(ctx, refused, batch) {
		k.writeAll(ctx, refused) // Permission may have been granted in between.
		for _, w := range refused {
			if lacksPermission(w.err) {
				k.results.settle(w, w.err)
			}
		}
	}
	k.shareDenials(writes, batch)
	return writes
}

// shareDenials rejects, without a request, the Events in the batch that need a
// permission for the lack of which one has just been rejected.
func (k *sink[M]) shareDenials(writes []*write, batch []message) {
	type need struct{ verb, namespace string }
	denials := map[need]error{}
	for _, w := range writes {
		if _, rejection := k.results.lookUp(w); deniedVerb(w.err) != "" && rejection != nil {
			denials[need{deniedVerb(w.err), w.namespace()}] = rejection
		}
	}
	if len(denials) == 0 {
		return
	}
	// An Event that has yet to be created will carry its later counts too.
	toCreate := map[string]bool{}
	for _, m := range batch {
		if settled, _ := k.results.lookUp(m); settled {
			continue
		}
		verb := "patch"
		if m.count() == 1 || toCreate[m.name()] {
			verb, toCreate[m.name()] = "create", true
		}
		if denial := denials[need{verb, m.namespace()}]; denial != nil {
			k.results.settle(m, denial)
		}
	}
}

// choose returns one write for each of the first few Events that are not settled.
func (k *sink[M]) choose(batch []message) []*write {
	var writes []*write
	byName := map[string]*write{}
	for _, m := range batch {
		switch w := byName[m.name()]; {
		case w != nil && m.count() > w.count():
			w.message = m
		case w == nil && len(writes) < maxInFlight:
			if settled, _ := k.results.lookUp(m); !settled {
				w = &write{message: m, probablyExists: m.count() > 1}
				writes, byName[m.name()] = append(writes, w), w
			}
		}
	}
	return writes
}

func (k *sink[M]) writeAll(ctx context.Context, writes []*write) {
	var wg sync.WaitGroup
	for _, w := range writes {
		wg.Go(func() { w.err = k.write(ctx, w) })
	}
	wg.Wait()
}

func (k *sink[M]) write(ctx context.Context, w *write) error {
	turn := k.results.turn(w)
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if settled, _ := k.results.lookUp(w); settled {
		return nil // Another worker has dealt with it.
	}
	err := k.client.upsert(ctx, w, w.probablyExists)
	if err == nil {
		k.permission.noteAllowed(w.message)
	}
	if err == nil || blamesEvent(err) || k.bestEffort && isRefusal(err) {
		k.results.settle(w, err)
	}
	return err
}
