package flush

import (
	"context"
	"time"

	"github.com/lastcall-k8s/lastcall/flush/internal/blobs"
	"github.com/lastcall-k8s/lastcall/flush/internal/ledger"
	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/process"
)

// storage is the goroutines that a queue with a store has: the saver's, the
// keeper's, and the one that picks up what other queues have left.
type storage[T any] struct {
	keeper *blobs.Keeper
	saver  *saver[T]
	// caughtUp ends once the queue has taken what was in the store when it began.
	caughtUp context.Context

	start                            func()
	stopPickingUp, stopSaving, close context.CancelFunc
}

func newStorage[T any](q *Queue[T], opts QueueOptions) *storage[T] {
	life, end := context.WithCancel(context.Background())
	saving, stopSaving := context.WithCancel(life)
	picking, stopPickingUp := context.WithCancel(life)
	caughtUp, catchUp := context.WithCancel(picking)
	s := &storage[T]{caughtUp: caughtUp, stopPickingUp: stopPickingUp, stopSaving: stopSaving, close: end}
	s.keeper = blobs.Start(life, storeClient{opts.Store}, q.name, q.logs.storeFailed)
	s.saver = &saver[T]{ledger: q.ledger, keeper: s.keeper, syncAfter: opts.SyncAfter, logs: q.logs}
	s.start = func() {
		go s.saver.run(saving)
		go func() {
			guard.Detach()
			blobs.PickUp(picking, s.keeper, taker[T]{q, catchUp})
		}()
	}
	return s
}

// taker gives a queue the messages that it has claimed.
type taker[T any] struct {
	q       *Queue[T]
	catchUp func()
}

func (t taker[T]) Decode(r *blobs.Record) (message[T], error) { return decodeMessage[T](r) }
func (t taker[T]) CaughtUp()                                  { t.catchUp() }

// AwaitRoom also asks the process, because a hook may not have told this queue yet.
func (t taker[T]) AwaitRoom(ctx context.Context) bool {
	watch(ctx, t.q.ledger, func(ledger.Status, time.Time) (bool, time.Time) { return t.q.ledger.HasRoom(), never })
	return ctx.Err() == nil && !process.Stopping()
}

func (t taker[T]) Take(ctx context.Context, messages []message[T]) {
	entries := make([]ledger.Entry[message[T]], len(messages))
	for i, m := range messages {
		entries[i] = ledger.Entry[message[T]]{Payload: m, Sent: m.Time, StoredSize: len(m.record.Data())}
		if t.q.countsBytes {
			entries[i].Size = entries[i].StoredSize
		}
	}
	watch(ctx, t.q.ledger, func(_ ledger.Status, now time.Time) (bool, time.Time) {
		n, start := t.q.ledger.Admit(entries, now)
		if start {
			go t.q.courier.run()
		}
		entries = entries[n:]
		return len(entries) == 0, never
	})
}

func (t taker[T]) Unreadable(err error, key string) {
	t.q.logs.log().Error(err, "Parked messages cannot be read; leaving them in the store", "key", key)
}
