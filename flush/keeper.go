package flush

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// keeper makes the store agree with the shelf. It knows nothing of the type of
// the messages, and makes no call while the shelf is empty.
type keeper struct {
	store *storeClient
	shelf *shelf
	logs  *queueLogs
}

// run tidies whenever the shelf or the ledger changes, until ctx ends.
func (k *keeper) run(ctx context.Context, ledgerChange func() <-chan struct{}) {
	pauses := newBackoff(20*time.Millisecond, time.Second)
	for ctx.Err() == nil {
		settled, changed := ledgerChange(), k.shelf.nextChange()
		if err := k.tidy(ctx); err != nil && ctx.Err() == nil {
			k.logs.storeFailed(err)
			k.shelf.pause(ctx, pauses.NextBackOff())
			continue
		}
		pauses.Reset()
		_, heartbeatDue, _ := k.shelf.nextHeartbeat()
		select {
		case <-settled:
		case <-changed:
		case <-alarm(heartbeatDue):
		case <-ctx.Done():
		}
	}
}

// tidy does a portion of each chore. One that fails does not stop the others: a
// full disk refuses the heartbeat, and only the deletes can mend that.
func (k *keeper) tidy(ctx context.Context) error {
	k.shelf.collect()
	return cmp.Or(k.renew(ctx), k.sweep(ctx), k.rewrite(ctx), k.sayFarewell(ctx))
}

// renew puts a heartbeat, if one is due.
func (k *keeper) renew(ctx context.Context) error {
	beat, due, superseded := k.shelf.nextHeartbeat()
	if due.IsZero() || time.Now().Before(due) {
		return nil
	}
	for _, old := range superseded {
		if _, err := k.store.delete(ctx, old.String()); err != nil {
			return err
		}
	}
	// Should a failed put land all the same, it expires and any queue deletes it.
	err := k.store.put(ctx, beat, nil)
	if err == nil {
		k.shelf.renewed(beat)
	}
	return err
}

// sweep deletes some of the litter.
func (k *keeper) sweep(ctx context.Context) error {
	keys := k.shelf.nextLitter()
	if len(keys) == 0 {
		return nil
	}
	errs := make([]error, len(keys))
	var deletes sync.WaitGroup
	for i, key := range keys {
		deletes.Go(func() { _, errs[i] = k.store.delete(ctx, key) })
	}
	deletes.Wait()
	var failed []string
	for i, err := range errs {
		if err != nil {
			failed = append(failed, keys[i])
		}
	}
	k.shelf.swept(len(keys), failed)
	return cmp.Or(errs...)
}

// rewrite replaces blobs by fewer or smaller ones. The new blob comes first, and
// the old ones become litter only when the store has confirmed it.
func (k *keeper) rewrite(ctx context.Context) error {
	var puts errgroup.Group
	all := k.shelf.rewrites()
	for _, r := range all[:min(len(all), parallelPuts)] {
		puts.Go(func() error {
			err := k.store.put(ctx, r.successor.key, r.successor.records)
			if err != nil {
				k.shelf.discard(nil, r.successor) // it may have landed all the same
			} else {
				k.shelf.discard(r.successor, r.old...)
			}
			return err
		})
	}
	return puts.Wait()
}

// sayFarewell frees all the blobs that the queue has left behind, with one put.
func (k *keeper) sayFarewell(ctx context.Context) error {
	for _, farewell := range k.shelf.retire() {
		if time.Now().Before(farewell.expires) { // after that they are free anyway
			if err := k.store.put(ctx, farewell, nil); err != nil {
				return err
			}
		}
		k.shelf.saidFarewell(farewell.owner)
	}
	return nil
}
