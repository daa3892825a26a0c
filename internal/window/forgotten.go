package window

import (
	"context"
	"sync"
	"time"
)

// A queue is forgotten if the program has given it to no window. Nobody closes it,
// so the last window of the process saves what it can, and reports the rest.

// rescueForgottenQueues parks what they have pending. It runs while there is still
// time, if the window is about to reach its ceiling.
func (w *Window) rescueForgottenQueues() { rescue(process.forgottenWhileStopping(), w.plan()) }

// leaveProcess takes the window out of the process. The last one to leave
// rescues the forgotten queues, and reports them.
func (w *Window) leaveProcess() []QueueResult {
	if last := process.leave(w); !last {
		return nil
	}
	plan := w.plan()
	flushWithheld(min(withheldWait, time.Until(plan.ParkAt)))
	forgotten := process.forgottenWhileStopping()
	plan = plan.Within(PlanToLeave(time.Now(), plan.Cause))
	rescue(forgotten, plan)

	ctx, cancel := context.WithDeadline(context.Background(), plan.ParkBy)
	defer cancel()
	var results []QueueResult
	for _, q := range forgotten {
		if counts := q.ReportStray(ctx, w.log); counts != (Counts{}) {
			results = append(results, QueueResult{Name: q.Name(), Counts: counts})
		}
	}
	return results
}

func rescue(queues []Queue, plan Plan) {
	var wg sync.WaitGroup
	for _, q := range queues {
		wg.Go(func() { q.Rescue(plan) })
	}
	wg.Wait()
}

// withheldWait is how long the exit waits for what forgotten queues had withheld.
const withheldWait = 500 * time.Millisecond

// withholding has as its keys the queues that hold something back.
var withholding sync.Map

// SetWithholding says whether q has messages that it does not count as pending
// until its Flush, as an Event recorder has with the counts of repeats.
func SetWithholding(q Queue, withholds bool) {
	if withholds {
		withholding.Store(q, nil)
	} else {
		withholding.Delete(q)
	}
}

// flushWithheld delivers what is held back, or at least makes it pending, so that
// it is rescued or reported.
func flushWithheld(wait time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	var wg sync.WaitGroup
	for q := range withholding.Range {
		wg.Go(func() { _ = q.(Queue).Flush(ctx) })
	}
	wg.Wait()
}
