package window

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// Plan implements [process.Shutdown].
func (w *Window) Plan(q *process.Queue) (budget.Plan, bool) {
	turn := budget.Hooks
	if q.BestEffort() {
		turn = budget.Last
	}
	return w.planFor(turn), w.opened.happened()
}

// planFor returns the time of the queues that close in a turn.
func (w *Window) planFor(turn budget.Turn) budget.Plan {
	now, cause := w.clock.read(), ErrCeilingExceeded
	if now.budget.Abort > 0 {
		cause = context.Cause(w.UntilCeiling())
	}
	return budget.PlanUntil(now.openedAt, now.cutOf(turn), cause)
}

// Hold makes the window close q after its hooks, servers and runnables. It
// reports false if that moment has passed.
func (w *Window) Hold(q *process.Queue) bool { return w.holder.Hold(q) }

// HandOver is [Window.Hold] for the window that ctx came from, if that is stopping.
func HandOver(ctx context.Context, q *process.Queue) bool {
	from := originOf(ctx)
	w := from.window
	if w == nil || !w.IsStopping() {
		return false
	}
	if from.task != nil {
		w.roster.update(func() { from.task.holdsQueue = true })
	}
	return w.Hold(q)
}

// warnQueues tells the queues that the shutdown has begun. That includes those which
// a hook hands over late or never, because SIGKILL will not wait for that.
func (w *Window) warnQueues() {
	w.holder.SharePlan()
	if process.Stopping() {
		for _, q := range process.Queues() {
			q.SendWithheld()
			q.SaveSoon()
		}
	}
}

// queueCloser closes the queues that a window holds. Any other queue is forgotten:
// the program has given it to no window, or to a hook that does not run. The last
// window of the process waits for such a queue, and never stops it.
type queueCloser struct {
	window    *Window
	closed    []closedQueue
	forgotten []*forgottenQueue
	results   []QueueResult // They are those of the forgotten queues.
}

type closedQueue struct {
	*process.Queue
	err error // It says what the queue has lost.
}

type forgottenQueue struct {
	*process.Queue
	awaited  bool
	gone     int64         // It counts the messages that had left at the last look,
	standing time.Duration // and this is how long the wait has seen none leave.
}

func (w *Window) newQueueCloser() *queueCloser { return &queueCloser{window: w} }

// close takes the queues of a round. It closes those that no other window needs, and
// flushes the rest.
func (c *queueCloser) close(round process.Round) {
	w := c.window
	first := round == process.BeforeLastHooks
	if w.clock.read().budget.Abort > 0 {
		// No hook is left, and goroutines that were not waited for may still send. So
		// all queues stay open as long as any keeps the process alive.
		round = process.AfterLastHooks
	}
	own, passedOn := w.holder.Divide(round)
	var wg sync.WaitGroup
	for _, q := range passedOn {
		wg.Go(func() {
			q.SendWithheld()
			_ = q.Flush(w.untilCut[alerts]) // The window that closes it reports any loss.
		})
	}
	if first {
		c.finishTogether(own)
	}
	results := make([]closedQueue, len(own))
	for i, q := range own {
		wg.Go(func() { results[i] = closedQueue{q, q.Close()} })
	}
	wg.Wait()
	c.closed = append(c.closed, results...)
}

// finishTogether keeps all queues open until all are empty, because the sink of one
// may send to another. A chain of them is no longer than their number.
func (c *queueCloser) finishTogether(own []*process.Queue) {
	c.findForgotten()
	accepted := func() (sum int64) {
		for _, q := range own {
			sum += q.Counts().Accepted
		}
		for _, q := range c.forgotten {
			sum += q.Counts().Accepted
		}
		return sum
	}
	for range len(own) + len(c.forgotten) {
		before := accepted()
		var wg sync.WaitGroup
		for _, q := range own {
			wg.Go(q.Finish)
		}
		c.awaitForgotten(budget.Hooks)
		if wg.Wait(); accepted() == before {
			return
		}
	}
}

func (c *queueCloser) findForgotten() {
	known := map[*process.Queue]*forgottenQueue{}
	for _, q := range c.forgotten {
		known[q.Queue] = q
	}
	c.forgotten = nil
	for _, q := range c.window.holder.Forgotten() {
		if q.SendWithheld(); known[q] == nil {
			known[q] = &forgottenQueue{Queue: q}
		}
		c.forgotten = append(c.forgotten, known[q])
	}
}

// awaitForgotten waits for the messages that the forgotten queues have now. It leaves
// a queue that delivers nothing for [lastMessageTime], and never passes the turn's cut.
func (c *queueCloser) awaitForgotten(turn budget.Turn) {
	wanted := map[*forgottenQueue]int64{}
	for _, q := range c.forgotten {
		wanted[q] = q.Counts().Accepted
	}
	for waited := time.Duration(0); ; {
		for q, accepted := range wanted {
			counts := q.Counts()
			q.standing += waited
			if gone := counts.Accepted - counts.Pending; gone != q.gone {
				q.gone, q.standing = gone, 0
			}
			q.awaited = q.awaited || counts.Pending > 0
			if q.gone >= accepted || q.standing >= lastMessageTime {
				delete(wanted, q)
			}
		}
		start, left := time.Now(), time.Until(c.window.planFor(turn).ParkBy)
		if len(wanted) == 0 || left <= 0 {
			return
		}
		_ = sleep.For(context.Background(), min(pollInterval, left))
		waited = time.Since(start)
	}
}

var errForgotten = errors.New("the last Start returned, and no shutdown had flushed this queue")

const forgottenHint = "pass the queue to mgr.Add or serve.Run, so that it gets the whole shutdown's time"

// leaveProcess takes the window out of the process. The last one to leave waits for
// the forgotten queues once more, lets them save the rest, and reports them.
func (c *queueCloser) leaveProcess() {
	w := c.window
	if last := w.holder.Leave(); !last {
		return
	}
	c.findForgotten()
	c.awaitForgotten(budget.Last)

	plan := w.planFor(budget.Last).Within(budget.PlanToLeave(time.Now(), nil))
	ctx, cancel := context.WithDeadline(context.Background(), plan.ParkBy)
	defer cancel()
	results := make([]QueueResult, len(c.forgotten))
	var wg sync.WaitGroup
	for i, q := range c.forgotten {
		wg.Go(func() { results[i] = c.account(ctx, q) })
	}
	wg.Wait()
	c.results = slices.DeleteFunc(results, func(r QueueResult) bool { return r.Name == "" })
}

// account returns what the exit will make of a forgotten queue, or nothing if there is
// no news. Its messages stay pending: they are lost only if the process now exits.
func (c *queueCloser) account(ctx context.Context, q *forgottenQueue) QueueResult {
	var unsaved int64
	if q.Counts().Pending > 0 {
		unsaved = q.Save(ctx)
	}
	counts, changed := q.Account()
	if !changed || !q.awaited && counts.Lost() == 0 {
		return QueueResult{}
	}
	unsaved = min(unsaved, counts.Pending)
	counts.Parked, counts.Abandoned, counts.Pending = counts.Parked+counts.Pending-unsaved, counts.Abandoned+unsaved, 0
	if unsaved > 0 {
		// The count is in the message, where people search for it.
		c.window.log.Later().Error(errForgotten, fmt.Sprintf("%d message(s) abandoned", unsaved), "queue", q.Name, "count", unsaved, "hint", forgottenHint)
	}
	return QueueResult{Name: q.Name, Counts: counts}
}

// accounts is called last, because a closed queue still counts what it refuses.
func (c *queueCloser) accounts() []QueueResult {
	var results []QueueResult
	for _, q := range c.closed {
		results = append(results, QueueResult{q.Name, q.Counts(), q.err})
	}
	return append(results, c.results...)
}

func (c *queueCloser) flushLogs(ctx context.Context) {
	for _, q := range c.closed {
		q.FlushLog(ctx)
	}
}
