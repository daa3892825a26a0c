package flush

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/fault"
	"github.com/lastcall-k8s/lastcall/internal/guard"
)

const (
	// longOutage is when a passing failure becomes worth an error in the log.
	longOutage = time.Minute
	// maxCrashes is how often one message may break the sink before it is rejected.
	maxCrashes = 5
)

var errNoProgress = errors.New("the sink took no message and gave no error")

// worker takes messages from the ledger and offers them to the sink, until none
// is left. Only its own goroutine uses it.
type worker[T any] struct {
	ledger *ledger[T]
	sink   Sink[T]
	logs   *queueLogs

	// The messages that it has taken and not set aside, in two forms.
	entries []*entry[T]
	items   []Item[T]

	inquiry inquiry[T]
	choice  choice
	pace    pacer
	streak  streak
	singles int // how many messages to offer one at a time, since a batch broke the sink
}

// streak is the failures since a worker last settled a message.
type streak struct {
	since             time.Time
	doubtful, crashes int
	retry             pause
}

// answer is the result of one call to the sink, made consistent.
type answer struct {
	taken   int
	err     error
	crashed bool // the sink broke its contract
}

func (w *worker[T]) run(s *seat) {
	pprof.SetGoroutineLabels(context.Background()) // not those of whoever called Send
	for {
		turn, ok := w.ledger.startCall(s, w.choose, &w.entries)
		if !ok {
			return
		}
		logResult := w.attempt(turn)
		w.ledger.endCall(s)
		if logResult != nil { // only now, so that a slow logger cannot hold up a shutdown
			logResult()
		}
	}
}

// choose decides what to offer next, and when. It runs under the ledger's lock.
func (w *worker[T]) choose(now situation) wish {
	if now.hurried && !w.pace.hurried { // the signal cuts our own pauses short
		w.pace, w.streak.retry, w.inquiry.round = pacer{hurried: true}, pause{}, pause{}
	}
	held := len(w.entries)
	haveUntried := held+now.waiting > 0
	if !w.inquiry.active() {
		w.choice = choice{suspect: noSuspect}
		return wish{after: w.streak.retry, held: held, atMost: maxBatch, idle: !haveUntried}
	}
	w.choice = w.inquiry.choose(now.lastGoodCall, haveUntried)
	next := wish{after: w.choice.after, held: held, onlySuspects: !haveUntried}
	if w.streak.retry.until.After(next.after.until) {
		next.after = w.streak.retry
	}
	if w.choice.suspect == noSuspect {
		next.atMost = 1
	}
	return next
}

// attempt calls the sink once and acts on its answer. It returns a function that
// logs what went wrong, if anything did.
func (w *worker[T]) attempt(t turn[T]) (logResult func()) {
	w.items = t.stamp.appendItems(w.items, w.entries[len(w.items):])
	w.streak.retry = pause{}
	batch := w.batch()
	a := w.offer(t, batch)
	if a.taken > 0 {
		w.delivered(a.taken, t)
	}
	if a.err == nil {
		return nil
	}
	v, doubt := verdictOf(a.err), fault.Of(a.err)
	calls, cutOff := w.ledger.afterFailure()
	if cutOff && (!v.permanent || doubt != fault.Certain) {
		return nil // our own cancellation must not hide the failure that came before it
	}
	if v.badDestination && doubt == fault.Certain && w.pace.hurried {
		v.wait = max(v.wait, repairWait)
	}
	if v.wait > 0 && !a.crashed {
		w.ledger.holdOff(v.wait)
	}
	switch untaken := len(batch) - a.taken; {
	case untaken == 0:
		return nil
	case a.crashed:
		return w.crashed(a.err, untaken)
	case doubt != fault.Certain:
		return w.doubted(a.err, doubt, calls)
	case v.permanent:
		return w.reject(a.err)
	case v.badDestination:
		w.streak.retry = pauseForRepair()
	case v.wait <= 0:
		w.streak.retry = w.pace.next()
	}
	return w.keep(a.err, v.badDestination)
}

func (w *worker[T]) batch() []Item[T] {
	if i := w.choice.suspect; i != noSuspect {
		return []Item[T]{w.inquiry.suspects[i].item}
	}
	n := min(len(w.items), maxBatch)
	if w.singles > 0 || w.inquiry.active() {
		n = 1
	}
	return w.items[:n:n]
}

func (w *worker[T]) offer(t turn[T], batch []Item[T]) answer {
	ctx, cancel := context.WithDeadline(t.ctx, t.deadline)
	defer cancel()
	sink := w.sink
	n, crashed, err := call(ctx, func() (int, error) { return sink.Deliver(ctx, batch) })
	switch {
	case n < 0 && err != nil && !verdictOf(err).permanent:
		return answer{err: err}
	case n < 0 || n > len(batch):
		return answer{err: fmt.Errorf("the sink claimed %d of %d message(s)", n, len(batch)), crashed: true}
	case n == 0 && err == nil:
		return answer{err: errNoProgress}
	}
	return answer{n, err, crashed}
}

// delivered settles the first n messages of the batch.
func (w *worker[T]) delivered(n int, call turn[T]) {
	if i := w.choice.suspect; i != noSuspect {
		w.ledger.deliver([]*entry[T]{w.inquiry.suspects[i].entry}, call)
		w.inquiry.remove(i)
		entries, items := w.inquiry.clearAll()
		w.entries, w.items = append(entries, w.entries...), append(items, w.items...)
	} else {
		w.ledger.deliver(w.entries[:n], call)
		w.drop(n)
	}
	w.streak = streak{}
	w.pace.reset()
}

// drop lets go of the first n messages that are not set aside.
func (w *worker[T]) drop(n int) {
	clear(w.entries[:n])
	if n == len(w.entries) {
		w.entries, w.items = w.entries[:0], nil // the sink may have kept the items
	} else {
		w.entries, w.items = w.entries[n:], w.items[n:]
	}
	w.singles, w.inquiry.last = max(w.singles-n, 0), otherAnswered
}

// crashed narrows a batch that broke the sink down to one message, which must not
// hold up the others for ever.
func (w *worker[T]) crashed(err error, untaken int) (logResult func()) {
	w.singles = max(w.singles, untaken)
	if w.streak.crashes++; w.streak.crashes > maxCrashes {
		return w.reject(err)
	}
	w.streak.retry = w.pace.next()
	return w.keep(err, true)
}

// doubted handles an error that could be the fault of the message or of the destination.
func (w *worker[T]) doubted(err error, doubt fault.Doubt, calls int64) (logResult func()) {
	in := &w.inquiry
	w.streak.doubtful++
	switch i := w.choice.suspect; {
	case i != noSuspect:
		lone := doubt == fault.Refusal && !w.choice.retrial && w.ledger.mayRejectLone(in.suspects[i].entry)
		if lone || in.failedAgain(w.choice, doubt, calls, &w.pace) {
			return w.reject(err)
		}
	case in.active() || w.streak.doubtful >= proofs[doubt].failures:
		s := &suspect[T]{entry: w.entries[0], item: w.items[0], doubt: doubt, since: calls}
		w.drop(1)
		in.setAside(s, &w.pace)
	default:
		w.streak.retry = w.pace.next()
	}
	return w.keep(err, doubt == fault.Refusal && in.round.forRepair)
}

// reject settles the message that the sink's error concerns.
func (w *worker[T]) reject(err error) (logResult func()) {
	var id string
	var rejected int64
	if i := w.choice.suspect; i != noSuspect {
		s := w.inquiry.suspects[i]
		id, rejected = s.item.ID, w.ledger.reject(s.entry)
		w.inquiry.remove(i)
	} else {
		id, rejected = w.items[0].ID, w.ledger.reject(w.entries[0])
		w.drop(1)
	}
	w.streak = streak{}
	w.pace.reset()
	return func() {
		if due(&w.logs.rejected) {
			w.logs.log().Error(err, "Message rejected", "id", id, "rejected", rejected)
		}
	}
}

// keep notes a failure after which the message stays pending.
func (w *worker[T]) keep(err error, serious bool) (logResult func()) {
	if w.streak.since.IsZero() {
		w.streak.since = time.Now()
	}
	serious = serious || time.Since(w.streak.since) >= longOutage
	pending := w.ledger.retry(err)
	return func() {
		switch {
		case serious && due(&w.logs.failing):
			w.logs.log().Error(err, "Delivery is failing; keeping the messages", append([]any{"pending", pending}, guard.PanicStack(err)...)...)
		case !serious && due(&w.logs.retrying):
			w.logs.log().Info("Delivery will be retried", "cause", err.Error(), "pending", pending)
		}
	}
}
