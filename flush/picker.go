package flush

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

const pollInterval = 4 * time.Second

// picker finds blobs that nobody holds, and claims them for its queue.
//
// To claim a blob, it puts a copy under its own name, and then must win the
// delete of the original. The copy comes first, so a kill at any step leaves the
// messages in the store, at worst twice.
type picker[T any] struct {
	ledger *ledger[T]
	store  *storeClient
	shelf  *shelf
	logs   *queueLogs
	life   context.Context // for writes, which a shutdown must let finish

	unreadable map[string]bool // keys that have been reported
}

// claim is the result of trying to claim one blob.
type claim[T any] struct {
	items      []storedItem[T] // if it was won
	unreadable string          // the key of what this program cannot read, if any
}

// run looks at the store every few seconds, until ctx ends.
func (p *picker[T]) run(ctx context.Context, delay time.Duration) {
	p.unreadable = map[string]bool{}
	for sleep.For(ctx, delay) == nil && ctx.Err() == nil {
		delay = time.Until(p.poll(ctx))
	}
}

// poll lists the store and claims what is free. It returns when to look again.
func (p *picker[T]) poll(ctx context.Context) time.Time {
	listedAt := time.Now()
	next := listedAt.Add(jittered(pollInterval))
	listing, err := p.store.list(ctx)
	if err != nil {
		p.report(ctx, err)
		return next
	}
	s := surveyKeys(p.shelf.othersKeys(listing), listedAt)
	if len(s.obsolete) > 0 && p.shelf.mayClaim() && !p.stopping(ctx) {
		p.shelf.discardKeys(s.obsolete...)
	}
	maps.DeleteFunc(p.unreadable, func(key string, _ bool) bool {
		_, found := slices.BinarySearch(s.free, key)
		return !found
	})
	next = earliest(next, s.nextFree)
	staleAt := time.Now().Add(pollInterval)
	for keys := range slices.Chunk(slices.DeleteFunc(s.free, func(key string) bool { return p.unreadable[key] }), parallelClaims) {
		if !p.ledger.awaitRoom(ctx) || !p.shelf.mayClaim() || time.Now().After(staleAt) {
			break
		}
		if p.claimAll(ctx, keys) {
			next = listedAt // at once: there may be more, or a farewell that is obsolete now
		}
	}
	return next
}

// claimAll claims blobs side by side, and gives the ledger their messages in
// order. It reports whether it won any.
func (p *picker[T]) claimAll(ctx context.Context, keys []string) (won bool) {
	claims := make([]claim[T], len(keys))
	var wg sync.WaitGroup
	for i, key := range keys {
		wg.Go(func() { claims[i] = p.claim(ctx, key) })
	}
	wg.Wait()
	var items []storedItem[T]
	for _, c := range claims {
		items = append(items, c.items...)
		if c.unreadable != "" {
			p.unreadable[c.unreadable] = true
		}
	}
	if len(items) == 0 {
		return false
	}
	if rest := p.ledger.admit(ctx, items); len(rest) > 0 {
		for _, item := range rest {
			item.record.settle(leftBehind)
		}
		p.shelf.wakeKeeper()
	}
	return true
}

// claim reads a blob first, so that one which cannot be delivered stays exactly as it is.
func (p *picker[T]) claim(ctx context.Context, key string) claim[T] {
	data, err := p.store.get(ctx, key)
	if err != nil {
		if !errors.Is(err, ErrNotFound) {
			p.report(ctx, err)
		}
		return claim[T]{}
	}
	content, err := decodeBlob[T](data)
	if err != nil {
		p.reportUnreadable(err, key)
		return claim[T]{unreadable: key}
	}
	if p.stopping(ctx) {
		return claim[T]{}
	}
	records := make([]*record, len(content.items))
	for i, item := range content.items {
		records[i] = item.record
	}
	order := parseKey(key).order
	own := p.shelf.addCopy(order, records)
	if own == nil {
		return claim[T]{}
	}
	copies := []*blob{own}
	if len(content.unreadable) > 0 {
		// These get a free blob of their own, for a program that can read them.
		copies = append(copies, newBlob(newKey(order, ""), content.unreadable))
	}
	if !p.replace(key, copies) {
		p.shelf.discard(nil, copies...)
		return claim[T]{}
	}
	p.shelf.setState(own, stored)
	c := claim[T]{items: content.items}
	if len(content.unreadable) > 0 {
		c.unreadable = copies[1].key.String()
		p.reportUnreadable(content.why, c.unreadable)
	}
	return c
}

// replace puts the copies, and reports whether it then won the delete of the original.
func (p *picker[T]) replace(original string, copies []*blob) bool {
	for _, b := range copies {
		if err := p.store.put(p.life, b.key, b.records); err != nil {
			p.report(p.life, err)
			return false
		}
	}
	won, err := p.store.delete(p.life, original)
	if err == nil {
		return won
	}
	// A delete that failed may have worked, so it will never be known who won.
	// The copies stay, since a duplicate is better than a loss.
	for pauses := newBackoff(20*time.Millisecond, time.Second); err != nil; _, err = p.store.delete(p.life, original) {
		p.report(p.life, err)
		if sleep.For(p.life, pauses.NextBackOff()) != nil {
			break
		}
	}
	return true
}

// stopping also asks the process, because a hook may not have told this queue yet.
func (p *picker[T]) stopping(ctx context.Context) bool {
	return ctx.Err() != nil || p.ledger.hurried() || process.Stopping()
}

func (p *picker[T]) report(ctx context.Context, err error) {
	if ctx.Err() == nil {
		p.logs.storeFailed(err)
	}
}

func (p *picker[T]) reportUnreadable(err error, key string) {
	p.logs.log().Error(err, "Parked messages cannot be read; leaving them in the store", "key", key)
}
