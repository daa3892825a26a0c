package eventqueue

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/lastcall-k8s/lastcall/flush"
)

// maxInFlight is how many requests one worker of the queue makes at once.
const maxInFlight = 16

// sink writes Events to the API server.
type sink[M message] struct {
	client     client
	bestEffort bool
	results    *results
	untried    untried
}

func newSink[M message](c client, bestEffort bool) *sink[M] {
	return &sink[M]{client: c, bestEffort: bestEffort, results: newResults(), untried: untried{byName: map[string]message{}}}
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
	var failed map[string]error
	if settled, _ := k.results.lookUp(items[0].Value); !settled {
		failed = k.writeAhead(ctx, items)
	}
	for n, item := range items {
		m := item.Value
		if settled, rejection := k.results.lookUp(m); rejection != nil {
			return n, flush.Permanent(describe(m, rejection))
		} else if settled {
			continue
		}
		if err := cmp.Or(k.results.takeDenial(m), failed[m.name()]); err != nil {
			return n, mark(describe(m, err))
		}
		return n, nil
	}
	return len(items), nil
}

// writeAhead writes the first few Events, and returns the failures by name.
//
// Permission is given for each namespace, so an allowed Event may stand among
// hundreds of forbidden ones. The queue takes those for an outage, and tries only
// a few. So after a 403, each Event that has had no request gets one.
func (k *sink[M]) writeAhead(ctx context.Context, items []flush.Item[M]) map[string]error {
	batch := make([]message, len(items))
	for i, item := range items {
		batch[i] = item.Value
	}
	failed := map[string]error{}
	if k.writeAll(ctx, k.choose(batch, maxInFlight), failed) && k.results.hasDenial(batch[0]) {
		for writes := range slices.Chunk(k.choose(append(batch, k.untried.all()...), maxSeries), maxInFlight) {
			if !k.writeAll(ctx, writes, failed) {
				break
			}
		}
	}
	return failed
}

// choose returns one write for each of the first Events that need a request.
func (k *sink[M]) choose(batch []message, limit int) []*write {
	var writes []*write
	byName := map[string]*write{}
	for i, m := range batch {
		switch w := byName[m.name()]; {
		case w != nil && m.count() > w.count():
			w.message = m
		case w == nil && len(writes) < limit && k.results.needsRequest(m, i == 0):
			w = &write{message: m, probablyExists: m.count() > 1}
			writes, byName[m.name()] = append(writes, w), w
		}
	}
	return writes
}

// writeAll makes the writes side by side, and adds their failures to failed. It
// returns false if the API server seems to be down or busy.
func (k *sink[M]) writeAll(ctx context.Context, writes []*write, failed map[string]error) (isWell bool) {
	var wg sync.WaitGroup
	for _, w := range writes {
		wg.Go(func() { w.err = k.write(ctx, w) })
	}
	wg.Wait()
	isWell = true
	for _, w := range writes {
		if w.err != nil {
			failed[w.name()] = w.err
			isWell = isWell && (isRefusal(w.err) || blamesEvent(w.err))
		}
	}
	return isWell
}

func (k *sink[M]) write(ctx context.Context, w *write) error {
	k.untried.remove(w)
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
	switch {
	case err == nil, blamesEvent(err), k.bestEffort && isRefusal(err):
		k.results.settle(w, err)
	case apiSays(err, http.StatusForbidden):
		k.results.keepDenial(w, err)
	}
	return err
}
