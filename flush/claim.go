package flush

import (
	"context"
	"errors"
	"slices"
	"time"
)

// A blob is claimed by putting a copy under a key that carries an expiry, and
// then winning the delete of the old key. A claim is renewed, and given back, by
// the same move. The copy always comes first, so a death at any step leaves the
// messages in the store, at worst twice.

const (
	claimLife    = 30 * time.Second
	renewBefore  = 20 * time.Second // before the expiry; it also covers clock skew
	storeTimeout = 10 * time.Second
)

// claim is a blob that this queue holds, or is trying to.
type claim[T any] struct {
	key      blobKey
	contest  string // the old key, until its delete has been won
	unsure   bool   // a delete of it has failed, and may have worked
	messages []claimedMessage[T]
	fed      int  // messages[:fed] have been accepted
	pending  int  // and so many of them are in the queue
	returned bool // no more will be fed
}

type claimedMessage[T any] struct {
	claim   *claim[T]
	item    Item[T]
	encoded []byte
	done    bool
}

// undone returns the messages that the store must still hold.
func (c *claim[T]) undone() [][]byte {
	var encoded [][]byte
	for i := range c.messages {
		if !c.messages[i].done {
			encoded = append(encoded, c.messages[i].encoded)
		}
	}
	return encoded
}

// over reports whether the queue will do no more for the claim's messages.
func (c *claim[T]) over() bool { return c.pending == 0 && (c.returned || c.fed == len(c.messages)) }

func (q *Queue[T]) settleClaimed(m *claimedMessage[T], done bool) {
	m.done = done
	m.claim.pending--
	q.claimedPending--
}

// returnClaimed counts the claimed ones among entries as parked, since the
// store has held them all along, and returns the others.
func (q *Queue[T]) returnClaimed(entries []entry[T]) []entry[T] {
	var claimed, own []entry[T]
	for _, e := range entries {
		if e.claimed != nil {
			claimed = append(claimed, e)
		} else {
			own = append(own, e)
		}
	}
	q.settle(claimed, &q.stats.Parked)
	return own
}

// feed accepts claimed messages as far as there is room, and reports whether
// there is room for more. Half of the queue is left to Send.
func (q *Queue[T]) feed() bool {
	room := func(size int) bool {
		return q.stats.Pending == 0 || q.claimedPending < q.opts.Capacity/2 && q.fits(size+q.opts.MaxBytes/2)
	}
	for _, c := range q.held {
		for ; c.contest == "" && !c.returned && c.fed < len(c.messages); c.fed++ {
			m, size := &c.messages[c.fed], 0
			if q.opts.MaxBytes > 0 {
				size = len(m.encoded)
			}
			if !room(size) {
				return false
			}
			m.claim = c
			c.pending++
			q.claimedPending++
			q.accept(m.item.Value, size).claimed = m
		}
	}
	return room(0)
}

// claimBlob makes the first half of the move; decide makes the second.
func (q *Queue[T]) claimBlob(key string, messages []claimedMessage[T]) error {
	c := &claim[T]{key: parseKey(key), contest: key, messages: messages}
	q.held = append(q.held, c)
	err := q.copyTo(c, time.Now().Add(claimLife), c.undone())
	if err != nil {
		q.forget(c)
	}
	return err
}

func (q *Queue[T]) decide(c *claim[T]) error {
	err := q.storeCall(func(ctx context.Context) error { return q.opts.Store.Delete(ctx, q.name, c.contest) })
	switch lost := errors.Is(err, ErrNotFound); {
	case lost && !c.unsure:
		q.litter = append(q.litter, c.key.String())
		q.forget(c)
	case err == nil || lost: // if it is not known who won, a duplicate is better than a loss
		c.contest = ""
	default:
		c.unsure = true
		return err
	}
	return nil
}

// move renews a claim, or ends one that is over and gives back what is undone.
func (q *Queue[T]) move(c *claim[T]) error {
	old, over, expires := c.key, c.over(), time.Now().Add(claimLife)
	if over {
		expires = never
	}
	if undone := c.undone(); len(undone) > 0 {
		if err := q.copyTo(c, expires, undone); err != nil {
			return err
		}
	}
	q.litter = append(q.litter, old.String())
	if over {
		q.forget(c)
	}
	return nil
}

func (q *Queue[T]) copyTo(c *claim[T], expires time.Time, messages [][]byte) error {
	key := c.key.fresh(expires)
	err := q.storeCall(func(ctx context.Context) error {
		return q.opts.Store.Put(ctx, q.name, key.String(), encodeBlob(messages))
	})
	if err != nil {
		q.litter = append(q.litter, key.String()) // it may have landed all the same
		return err
	}
	c.key = key
	return nil
}

// sweep deletes one key whose messages are done, or safe under another key.
func (q *Queue[T]) sweep() error {
	key := q.litter[0]
	err := q.storeCall(func(ctx context.Context) error { return q.opts.Store.Delete(ctx, q.name, key) })
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	q.litter = q.litter[1:]
	return nil
}

func (q *Queue[T]) forget(c *claim[T]) {
	q.held = slices.DeleteFunc(q.held, func(other *claim[T]) bool { return other == c })
}

// storeCall runs f without the lock, which the caller holds.
func (q *Queue[T]) storeCall(f func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(q.keeperCtx, storeTimeout)
	defer cancel()
	q.unlocked(func() { err = callStore(ctx, func() error { return f(ctx) }) })
	return err
}
