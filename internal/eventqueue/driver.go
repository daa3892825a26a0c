package eventqueue

import (
	"context"
	"fmt"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// patience is how long a best-effort queue delays the exit while nothing gets through.
const patience = 10 * time.Second

var errNoProgress = fmt.Errorf("the API server took no Event for %s", patience)

// driver is an outbox as the window sees it: the queue, with the final counts
// put in before it closes.
type driver[M message] struct {
	window.Queue
	outbox *Outbox[M]
}

func (d driver[M]) Flush(ctx context.Context) error { return d.outbox.Flush(ctx) }

// ClosesLast keeps the manager's own queues open for AfterFlush hooks. Any other
// may have a store that needs what those hooks close.
func (d driver[M]) ClosesLast() bool { return d.outbox.cfg.BestEffort }

// Hurry leaves the held counts for Close, so that each is written once. But a
// drain that overruns would leave no time for that, so they go when half the time
// is up. With a store they go at once, to be safe from an early SIGKILL.
func (d driver[M]) Hurry(plan window.Plan) {
	wait := time.Until(plan.DeliverBy) / 2
	if d.outbox.cfg.Options.Store != nil {
		wait = 0
	}
	d.outbox.releaseAllIn(wait)
	d.outbox.sink.stage.CompareAndSwap(running, draining)
	d.Queue.Hurry(plan)
}

func (d driver[M]) Close() error {
	d.outbox.prepareToClose()
	if !d.outbox.cfg.BestEffort {
		return d.Queue.Close()
	}
	closed := make(chan struct{})
	defer close(closed)
	go d.giveUpIfStuck(closed)
	_ = d.Queue.Close() // The queue has logged what it lost, and the report has the counts.
	return nil
}

func (d driver[M]) giveUpIfStuck(closed <-chan struct{}) {
	for {
		before := d.Counts()
		select {
		case <-closed:
			return
		case <-time.After(patience):
		}
		if d.Counts().Delivered == before.Delivered {
			d.Queue.Hurry(window.PlanToLeave(time.Now(), errNoProgress))
			return
		}
	}
}
