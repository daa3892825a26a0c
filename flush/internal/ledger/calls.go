package ledger

import (
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/fault"
)

// Messages wait in a line, and the sink gets them from its front. When one fails,
// nobody knows whether it or the destination is at fault, and nothing here tries
// to decide that. A wrong guess only changes when a message is tried:
//
//	line ──fails──> stall ──another arrives──> retries ──keeps failing──> set aside
//	  ^               │                                                       │ for an hour
//	  └─────pause─────┘ nothing arrives                                   given up
//
// stall.go has the time in which nothing arrives, and retries.go the messages that
// others have passed.

const (
	maxBatch = 1024
	// minOffer is how many messages the workers together still offer to a sink
	// that takes one in each call. Offering a full batch would be wasted work.
	minOffer = 64
	// minWait keeps a destination that asks for tiny waits from causing a busy loop.
	minWait = 10 * time.Millisecond
)

// delivery is the part of the ledger that concerns the sink.
type delivery[P any] struct {
	line    list[P]
	stall   stall[P]
	retries retries[P]

	attended    bool // Somebody is calling Next.
	calls       int
	failedCalls int64
	batchLimit  int
	// width is how many calls may run at once. Failures lower it, because the
	// destination may be overloaded, and arrivals slowly raise it again.
	width float64

	notBefore   time.Time
	silentSince time.Time
	callTime    time.Duration
}

func newDelivery[P any](cfg Config) delivery[P] {
	return delivery[P]{
		line: list[P]{id: lineList}, stall: stall[P]{firstRound: 1, round: 1},
		batchLimit: maxBatch, width: float64(cfg.Workers),
	}
}

func (d *delivery[P]) lineIsFailing() bool { return d.stall.err != nil && d.line.len > 0 }

// Call is one call to the sink. Whoever gets one must [Ledger.Report] its answer.
type Call[P any] struct {
	Messages []*Message[P]
	Began    time.Time
	// Cuts is how many calls were cut as hung since a message last arrived.
	Cuts    int
	lastTry bool
}

// Answer is the result of a call. Err concerns the message after those taken.
type Answer struct {
	Taken int
	Err   error
	Doubt fault.Doubt
	// Wait, Permanent and BadDestination are the sink's marks on Err.
	Wait                      time.Duration
	Permanent, BadDestination bool
	End                       End
}

// End is the way in which a call ended.
type End int

const (
	// Returned means that the sink answered in time.
	Returned End = iota
	// Crashed means that it panicked or returned nonsense.
	Crashed
	// TimedOut means that it used up its time.
	TimedOut
	// Cut means that a shutdown took it for hung.
	Cut
	// Cancelled means that the queue has stopped delivering. That says nothing of the message.
	Cancelled
)

// Outcome is what became of the message that an answer's error concerns.
type Outcome int

const (
	// Unaffected means that the answer counts against no message.
	Unaffected Outcome = iota
	// Kept means that the message stays pending.
	Kept
	// SetAside means that it stays pending, and holds up nobody.
	SetAside
	// Rejected means that it was dropped.
	Rejected
)

// Next returns the next call, if one is due. Otherwise it returns when one may be,
// or a zero time if that needs a change. If more is false the queue is idle or has
// stopped delivering, and Next need not be called until Add or Admit says so.
func (l *Ledger[P]) Next(now time.Time) (call *Call[P], due time.Time, more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	d := &l.delivery
	switch {
	case l.shutdown.Stage >= Stopping:
		return nil, due, false
	case l.counts.Pending == 0:
		d.attended = false
		return nil, due, false
	case d.calls >= int(d.width):
		return nil, due, true
	case now.Before(d.notBefore):
		return nil, d.notBefore, true
	}
	messages, due := l.choose(now)
	if len(messages) == 0 {
		return nil, due, true
	}
	for _, m := range messages {
		m.state = offered
	}
	d.calls++
	lastTry := l.shutdown.Stage == Finishing && messages[0].isSetAside()
	return &Call[P]{Messages: messages, Began: now, Cuts: d.stall.cuts, lastTry: lastTry}, due, true
}

func (l *Ledger[P]) choose(now time.Time) (messages []*Message[P], due time.Time) {
	d := &l.delivery
	if len(d.stall.failed) > 0 {
		m, pauseEnds := l.chooseInStall(now)
		if m != nil {
			return []*Message[P]{m}, due
		}
		if now.Before(pauseEnds) {
			return nil, pauseEnds
		}
		d.stall.nextRound()
	}
	if d.line.len == 0 || !now.Before(d.retries.restUntil) && !d.lineIsFailing() {
		if m := d.retries.takeDue(now); m != nil {
			return []*Message[P]{m}, due
		}
	}
	if messages = l.frontOfLine(); len(messages) > 0 {
		return messages, due
	}
	if m := d.retries.takeDue(now); m != nil {
		return []*Message[P]{m}, due
	}
	return nil, d.retries.nextDue()
}

// frontOfLine returns one worker's share of the oldest messages.
func (l *Ledger[P]) frontOfLine() []*Message[P] {
	d := &l.delivery
	size := min(d.batchLimit, max(d.line.len/l.cfg.Workers, 1))
	batch := make([]*Message[P], 0, size)
	for m := range d.line.oldestFirst() {
		if m.state != waiting {
			continue
		}
		// A message that may be at fault goes alone, so that the answer is about it.
		alone := len(batch) == 0 && d.stall.hasTried(m) && m.trouble.doubt != fault.Certain
		if batch = append(batch, m); alone || len(batch) == size {
			break
		}
	}
	return batch
}

// Report takes the answer to a call.
func (l *Ledger[P]) Report(call *Call[P], a Answer, now time.Time) Outcome {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.notify()
	d := &l.delivery
	d.calls--
	l.resizeBatch(call, a, now)
	for _, m := range call.Messages[:a.Taken] {
		l.settle(m, &l.counts.Delivered)
	}
	if a.Taken > 0 {
		d.silentSince, d.callTime = now, now.Sub(call.Began)
		d.width = min(d.width+1/d.width, float64(l.cfg.Workers))
		l.endStall(now)
	}
	if a.Wait > 0 {
		d.notBefore = budget.Latest(d.notBefore, now.Add(max(a.Wait, minWait)))
	}
	if a.End == Cut {
		d.stall.cuts++
	}
	rest := call.Messages[a.Taken:]
	for _, m := range rest {
		m.state = waiting
	}
	switch {
	case len(rest) == 0 || a.Err == nil:
		return Unaffected
	case a.Permanent:
		l.settle(rest[0], &l.counts.Rejected)
		d.silentSince, d.stall.pauses = now, 0
		return Rejected
	case a.End == Cancelled:
		return Unaffected
	}
	d.failedCalls++
	return l.failed(rest[0], call, a, now)
}

// resizeBatch fits the size of later batches to the sink.
func (l *Ledger[P]) resizeBatch(call *Call[P], a Answer, now time.Time) {
	d := &l.delivery
	switch slow := a.End == TimedOut || a.End == Cut; {
	case a.End == Crashed, slow && a.Doubt == fault.Certain && a.Taken < len(call.Messages):
		d.batchLimit = max(a.Taken/2, 1)
	case a.Taken == len(call.Messages) && now.Sub(call.Began) < l.cfg.AttemptTimeout/4:
		d.batchLimit = min(max(d.batchLimit, 2*a.Taken), maxBatch)
	case a.Taken > 0 && a.Err == nil:
		d.batchLimit = min(d.batchLimit, max(4*a.Taken, minOffer/l.cfg.Workers))
	}
}

// failed deals with a message that stays undelivered after a call.
func (l *Ledger[P]) failed(m *Message[P], call *Call[P], a Answer, now time.Time) Outcome {
	d := &l.delivery
	inLine := d.line.has(m)
	if inLine {
		d.stall.err = a.Err
	}
	switch {
	case a.Wait > 0 && a.Doubt == fault.Certain: // The destination only asks for time.
		if !inLine {
			d.retries.add(m, now)
		}
		return Kept
	case a.End == Crashed && len(call.Messages) > 1: // Any message of the batch may be the cause.
		return Kept
	}

	if m.trouble == nil || inLine && !d.stall.hasTried(m) {
		m.trouble = &trouble{since: call.Began}
	}
	m.trouble.note(a)
	d.width = max(d.width-1, 1)
	d.retries.restUntil = now.Add(restFactor * (now.Sub(call.Began) + a.Wait))
	if inLine {
		d.stall.add(m, call.Began)
	}
	switch {
	case call.lastTry:
		return l.finish(m)
	case l.shouldGiveUp(m, now):
		return l.giveUp(m)
	case inLine:
		return Kept
	}
	return l.retryLater(m, now)
}
