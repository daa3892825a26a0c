package kubeevents

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

const (
	maxInFlight = 16
	// countInterval lies between two writes of a series' count. Each wait runs
	// from a write made before the message was queued, so waits do not add up:
	// they hold up no message for longer than this.
	countInterval = time.Second
)

// writeState is what the API server has been told of a series.
type writeState struct {
	exists    bool
	count     int32 // the latest that was written or rejected
	rejection error // of that count
	notBefore time.Time
}

type item = flush.Item[*message]

// Deliver writes the leading Events at once. Those behind a failure are offered
// again, and then cost no second request.
func (k *sink) Deliver(ctx context.Context, batch []item) (int, error) {
	// Two parked copies of a series must be written in order, or the count could fall.
	leading := distinct(batch, func(rec record) string { return rec.Event.Name }, true)
	for n, err := range k.writeAll(ctx, leading) {
		if apierrors.IsForbidden(err) && !blamesEvent(err) {
			err = k.forbidden(ctx, batch[n:], err)
		}
		if err != nil {
			return n, classify(fmt.Errorf("kubeevents: Event %q: %w", batch[n].Value.peek().Event.Reason, err))
		}
	}
	return len(leading), nil
}

// forbidden tells a namespace that is off limits, which must not hold up the
// others, from missing permission as such, by trying the other namespaces.
func (k *sink) forbidden(ctx context.Context, batch []item, err error) error {
	others := distinct(batch, func(rec record) string { return rec.Event.Namespace }, false)
	if !slices.Contains(k.writeAll(ctx, others[1:]), nil) && !k.stillAllowed(ctx) {
		return err
	}
	// Permission may have been granted in between.
	if err = k.write(ctx, others[0]); apierrors.IsForbidden(err) {
		return &eventError{err}
	}
	return err
}

// distinct returns the first few messages that differ in key. It skips a repeated
// key, or stops there.
func distinct(batch []item, key func(record) string, stop bool) []*message {
	var found []*message
	seen := map[string]bool{}
	for _, item := range batch {
		k := key(item.Value.peek())
		if len(found) == maxInFlight || seen[k] && stop {
			break
		}
		if !seen[k] {
			found, seen[k] = append(found, item.Value), true
		}
	}
	return found
}

func (k *sink) writeAll(ctx context.Context, all []*message) []error {
	errs := make([]error, len(all))
	var wg sync.WaitGroup
	for i, m := range all {
		wg.Go(func() { errs[i] = k.write(ctx, m) })
	}
	wg.Wait()
	return errs
}

// write brings the API server up to date with a series.
func (k *sink) write(ctx context.Context, m *message) error {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	state := &m.state
	if countOf(m.peek()) > state.count {
		pause(ctx, time.Until(state.notBefore))
	}
	rec := m.take()
	if countOf(rec) == state.count {
		return state.rejection
	}
	err := rec.check()
	if err == nil {
		err = k.upsert(ctx, &rec.Event, state.exists)
	}
	if err == nil {
		k.lastWritten.Store(&rec.Event)
	}
	if err == nil || blamesEvent(err) {
		if countOf(rec) > 1 {
			state.notBefore = time.Now().Add(countInterval)
		}
		state.exists, state.count, state.rejection = state.exists || err == nil, countOf(rec), err
	}
	return err
}

func countOf(rec record) int32 {
	count, _ := observed(&rec.Event)
	return count
}

// pause waits for d, unless that would use up much of the time that is left.
func pause(ctx context.Context, d time.Duration) {
	if deadline, ok := ctx.Deadline(); !ok || d <= time.Until(deadline)/4 {
		_ = sleep.For(ctx, d) // the write that follows reports an ended context
	}
}
