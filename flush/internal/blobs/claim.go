package blobs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

const (
	pollInterval   = 4 * time.Second
	parallelClaims = 8
	// copyTries is how often the store may refuse a copy before it counts as full.
	copyTries = 3
)

// Taker is the queue that gets the messages of claimed blobs. M is a decoded message.
type Taker[M any] interface {
	// Decode may be called by several goroutines at once.
	Decode(*Record) (M, error)
	// AwaitRoom reports whether the queue wants more messages.
	AwaitRoom(context.Context) bool
	// Take waits for room as needed. What it does not take is left behind by [Keeper.Leave].
	Take(context.Context, []M)
	// CaughtUp says that the store has nothing more to take for now.
	CaughtUp()
	// Unreadable is called once for each blob that stays in the store for that reason.
	Unreadable(err error, key string)
}

// picker finds blobs that nobody holds, and claims them.
type picker[M any] struct {
	*Keeper
	taker      Taker[M]
	surveyor   surveyor
	unreadable map[string]bool
	mayDelete  bool // The store has shown that it lets this queue delete.
}

// claim is the result of trying to claim one blob.
type claim[M any] struct {
	messages   []M
	unreadable string // It is the key of what this program cannot read, if any.
}

// PickUp looks at the store every few seconds, until ctx ends.
func PickUp[M any](ctx context.Context, k *Keeper, taker Taker[M]) {
	p := picker[M]{Keeper: k, taker: taker, unreadable: map[string]bool{}}
	for ctx.Err() == nil {
		next, again, err := p.poll(ctx)
		if err != nil && ctx.Err() == nil {
			k.report(err)
		}
		if !again {
			taker.CaughtUp()
			_ = sleep.For(ctx, time.Until(next)) // The loop looks at ctx.
		}
	}
}

// poll lists the store and claims what is free. It returns when to look again, or
// that there may be more to do at once.
func (p *picker[M]) poll(ctx context.Context) (next time.Time, again bool, _ error) {
	listedAt := time.Now()
	next = listedAt.Add(pollInterval + rand.N(pollInterval/5))
	listing, err := p.store.List(ctx, p.queue)
	if err != nil {
		return next, false, err
	}
	s := p.surveyor.survey(p.keysOfOthers(listing), listedAt)
	if !s.nextFree.IsZero() && s.nextFree.Before(next) {
		next = s.nextFree
	}
	maps.DeleteFunc(p.unreadable, func(name string, _ bool) bool {
		_, found := slices.BinarySearch(s.free, name)
		return !found
	})
	free := slices.DeleteFunc(s.free, func(name string) bool { return p.unreadable[name] })
	if len(free)+len(s.obsolete) == 0 {
		return next, false, nil
	}
	if err := p.checkDelete(ctx); err != nil {
		return next, false, err
	}
	p.deleteLater(s.obsolete)
	staleAt := time.Now().Add(pollInterval)
	for names := range slices.Chunk(free, parallelClaims) {
		if !p.taker.AwaitRoom(ctx) {
			break
		}
		if time.Now().After(staleAt) {
			return next, true, nil
		}
		again = p.claimAll(ctx, names) || again
	}
	return next, again, nil
}

// keysOfOthers returns the keys of a listing that are not this queue's. A key in
// its own name that it does not know comes from a put that landed after its timeout.
func (k *Keeper) keysOfOthers(listing []string) (others []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	own := map[string]bool{}
	for _, b := range k.blobs {
		own[b.name] = true
	}
	for _, name := range k.toDelete {
		own[name] = true
	}
	k.otherBlobs = 0
	for _, name := range listing {
		switch parsed := parseKey(name); {
		case own[name]:
		case parsed.kind != messagesKey:
			others = append(others, name)
		case parsed.owner != k.owner:
			others = append(others, name)
			k.otherBlobs++
		case !k.leftLocked():
			k.toDelete = append(k.toDelete, name)
			k.notifyLocked()
		}
	}
	return others
}

func (k *Keeper) deleteLater(names []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(names) > 0 && !k.leftLocked() {
		k.toDelete = append(k.toDelete, names...)
		k.notifyLocked()
	}
}

// checkDelete deletes a key that does not exist. Without that permission every
// claim would leave its original behind, and each restart would double the backlog.
func (p *picker[M]) checkDelete(ctx context.Context) error {
	if p.mayDelete {
		return nil
	}
	_, err := p.store.Delete(ctx, p.queue, RandomName())
	p.mayDelete = err == nil
	return err
}

// claimAll claims blobs side by side, and gives the queue their messages in order.
// It reports whether it got any.
func (p *picker[M]) claimAll(ctx context.Context, names []string) bool {
	claims := make([]claim[M], len(names))
	err := each(names, func(i int, name string) (err error) {
		claims[i], err = p.claim(ctx, name)
		return err
	})
	if err != nil && ctx.Err() == nil {
		p.report(err)
	}
	var messages []M
	for _, c := range claims {
		messages = append(messages, c.messages...)
		if c.unreadable != "" {
			p.unreadable[c.unreadable] = true
		}
	}
	p.taker.Take(ctx, messages)
	return len(messages) > 0
}

// claim reads a blob first, so that one which cannot be delivered stays exactly as it is.
func (p *picker[M]) claim(ctx context.Context, name string) (c claim[M], _ error) {
	data, found, err := p.store.Get(ctx, p.queue, name)
	if !found {
		return c, err
	}
	records, why := decode(data)
	var readable, others []*Record
	for i, r := range records {
		m, err := p.taker.Decode(r)
		if err == nil {
			readable, c.messages = append(readable, r), append(c.messages, m)
		} else if others = append(others, r); why == nil {
			why = fmt.Errorf("message %d %w", i+1, err)
		}
	}
	if why != nil && len(readable) == 0 {
		p.taker.Unreadable(why, name)
		return claim[M]{unreadable: name}, nil
	}
	// What this program cannot read gets a free blob, for one that can.
	order := parseKey(name).order
	copies := []*blob{newBlob(newKey(order, p.owner), readable)}
	if why != nil {
		copies = append(copies, newBlob(newKey(order, ""), others))
		c.unreadable = copies[1].name
	}
	won, err := p.takeOver(ctx, name, copies)
	if errors.Is(err, errNoCopy) && p.borrow(name, records) {
		c.unreadable = ""
		return c, err
	}
	if !won {
		return claim[M]{}, err
	}
	if why != nil {
		p.taker.Unreadable(why, c.unreadable)
	}
	return c, nil
}

var errNoCopy = errors.New("parked messages cannot be copied, so they may arrive twice")

// takeOver puts the copies, of which the first is the queue's own, and reports
// whether it then won the delete of the original. Once begun it goes on even if ctx
// ends, because half a claim would leave the messages in the store twice.
func (k *Keeper) takeOver(ctx context.Context, original string, copies []*blob) (won bool, err error) {
	own := copies[0]
	k.mu.Lock()
	if k.leftLocked() || ctx.Err() != nil {
		k.mu.Unlock()
		return false, nil
	}
	own.state = contested
	own.adopt()
	k.insertLocked(own)
	k.mu.Unlock()

	if err = each(copies, func(_ int, b *blob) error { return k.putCopy(ctx, b) }); err == nil {
		won = k.deleteOriginal(original)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if won {
		own.state = stored
		k.notifyLocked()
	} else {
		k.discardLocked(copies...)
	}
	return won, err
}

func (k *Keeper) putCopy(ctx context.Context, b *blob) error {
	for try := 1; ; try++ {
		err := k.put(k.life, b)
		if err != nil && try == copyTries {
			return fmt.Errorf("%w: %w", errNoCopy, err)
		}
		if err == nil || sleep.For(ctx, time.Duration(try)*100*time.Millisecond) != nil {
			return err
		}
	}
}

func (k *Keeper) deleteOriginal(name string) (won bool) {
	won, err := k.store.Delete(k.life, k.queue, name)
	// A delete that failed may have worked, so it will never be known who won.
	// The copy stays, since a duplicate is better than a loss.
	for pause := firstPause; err != nil && k.life.Err() == nil; pause = min(2*pause, tidyInterval) {
		k.report(err)
		k.pause(pause)
		won = true
		_, err = k.store.Delete(k.life, k.queue, name)
	}
	return won
}

// borrow takes a blob on without a copy, because the store is full and only
// delivery can make room. Nothing keeps other queues from doing the same.
func (k *Keeper) borrow(name string, records []*Record) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.leftLocked() {
		return false
	}
	b := newBlob(parseKey(name), records)
	b.name, b.state = name, stored
	b.adopt()
	k.insertLocked(b)
	return true
}
