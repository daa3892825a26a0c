package flush

import (
	"context"
	"slices"
	"time"
)

// maxBatch is the most items that one call to the sink gets.
const maxBatch = 1024

// delivery is the part of the ledger that concerns the workers.
type delivery struct {
	seats     []*seat
	handedOut int64 // workers have taken the messages up to this sequence number
	waiting   int   // and this many have not been taken

	notBefore  time.Time // the destination asked us to wait
	lastErr    error     // of the sink, since a message last got through
	progressAt time.Time // when a message was last delivered or rejected
	retries    int64

	callTime time.Duration // of the latest call that delivered something

	calls        int64 // how many calls to the sink have started
	lastGoodCall int64 // the latest of them that delivered something
	rejectedLone bool  // a lone refused message was rejected, and none has been delivered since
	probes       probeGate
}

// seat is what the ledger knows of a worker. A worker exists only while there is
// work, so an idle queue has no goroutine for delivery.
type seat struct {
	cancel   context.CancelCauseFunc // of the call in flight, or nil
	hopeless bool                    // the queue is closed, and the worker waits for a person to mend the destination
}

// situation is what a worker needs to know to choose its next call.
type situation struct {
	waiting      int
	lastGoodCall int64
	hurried      bool // the shutdown has begun
}

// wish tells the ledger when a worker wants to make its next call, and with how many messages.
type wish struct {
	after        pause
	held         int  // how many untried messages the worker has
	atMost       int  // and how many it wants to have for this call
	idle         bool // it has nothing to do
	onlySuspects bool // it has nothing untried, so a new message may change its choice
}

// turn permits a worker to make one call to the sink.
type turn[T any] struct {
	ctx      context.Context
	began    time.Time
	deadline time.Time
	number   int64
	stamp    stamp[T]
}

func (l *ledger[T]) addWorkerLocked() {
	if d := &l.delivery; len(d.seats) < l.opts.Workers && l.state&delivering != 0 {
		s := &seat{}
		d.seats = append(d.seats, s)
		l.startWorker(s)
	}
}

// startCall waits until the worker's choice is due, and appends its share of the
// waiting messages to *held. It reports false if the worker must end.
//
// Until endCall the ledger leaves the worker's messages alone, so the worker may
// read them without the lock.
func (l *ledger[T]) startCall(s *seat, choose func(situation) wish, held *[]*entry[T]) (turn[T], bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	d := &l.delivery
	for slices.Contains(d.seats, s) && l.state&delivering != 0 {
		now := time.Now()
		w := choose(situation{d.waiting, d.lastGoodCall, l.shutdown.begun()})
		switch due := latest(w.after.until, d.notBefore); {
		case w.idle:
			d.seats = slices.DeleteFunc(d.seats, func(other *seat) bool { return other == s })
			l.pending.shrink()
			if l.shutdown.begun() {
				l.changed.fire() // those that remain may all be hopeless
			}
		case l.outOfTimeLocked(now) || l.tooLateForCallLocked(now):
			l.changed.wait(&l.mu, nil, never)
		case now.Before(due):
			if hopeless := l.closedLocked() && w.after.forRepair; hopeless != s.hopeless {
				s.hopeless = hopeless
				l.changed.fire()
			}
			var arrival <-chan struct{}
			if w.onlySuspects {
				d.probes.arm(now)
				arrival = l.arrived.next()
			}
			l.changed.wait(&l.mu, arrival, due)
		default:
			l.handOutLocked(w, held)
			return l.newTurnLocked(s, now), true
		}
	}
	return turn[T]{}, false
}

// handOutLocked gives a worker waiting messages, up to what it wishes and at most
// an even share.
func (l *ledger[T]) handOutLocked(w wish, held *[]*entry[T]) {
	d := &l.delivery
	share := (w.held + d.waiting + l.opts.Workers - 1) / l.opts.Workers
	n := min(min(share, w.atMost)-w.held, d.waiting)
	if n <= 0 {
		return
	}
	d.probes.disarm()
	*held = l.pending.appendAfter(*held, d.handedOut, n)
	d.handedOut, d.waiting = (*held)[len(*held)-1].seq, d.waiting-n
}

func (l *ledger[T]) newTurnLocked(s *seat, now time.Time) turn[T] {
	l.delivery.calls++
	t := turn[T]{number: l.delivery.calls, stamp: l.stamp, began: now, deadline: now.Add(l.opts.AttemptTimeout)}
	if l.shutdown.begun() {
		t.deadline = earliest(t.deadline, l.deliverByLocked())
	}
	t.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.hopeless = false
	return t
}

// endCall gives the worker's messages back into the care of the ledger, which may
// then park or abandon them.
func (l *ledger[T]) endCall(s *seat) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.cancel = nil
	if l.shutdown.begun() || l.state != open {
		l.changed.fire()
	}
}

func (l *ledger[T]) inFlightLocked() bool {
	return slices.ContainsFunc(l.delivery.seats, func(s *seat) bool { return s.cancel != nil })
}

// deliver settles the messages that the sink took in the given call.
func (l *ledger[T]) deliver(entries []*entry[T], call turn[T]) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.settleLocked(entries, &l.stats.Delivered, done)
	d := &l.delivery
	d.lastErr, d.progressAt, d.rejectedLone, d.probes = nil, now, false, probeGate{}
	d.lastGoodCall, d.callTime = max(d.lastGoodCall, call.number), now.Sub(call.began)
	for _, s := range d.seats {
		s.hopeless = false
	}
}

// reject settles a bad message, and returns how many have been rejected so far.
func (l *ledger[T]) reject(e *entry[T]) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.settleLocked([]*entry[T]{e}, &l.stats.Rejected, done)
	l.delivery.lastErr, l.delivery.progressAt = nil, time.Now()
	l.delivery.probes.disarm()
	return l.stats.Rejected
}

// mayRejectLone reports whether a refused message is to be rejected because no
// other is there to test the destination with. That is allowed once between
// deliveries, or a bad destination would swallow a trickle of messages. It is
// never allowed for a message from the store, or each restart would lose one.
func (l *ledger[T]) mayRejectLone(e *entry[T]) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stats.Pending > 1 || e.pickedUp() || l.delivery.rejectedLone {
		return false
	}
	l.delivery.rejectedLone = true
	return true
}

// retry counts a call that failed and left its messages pending, and returns how
// many are pending in all.
func (l *ledger[T]) retry(err error) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delivery.retries++
	l.delivery.lastErr = err
	return l.stats.Pending
}

// holdOff keeps every worker from the sink for d.
func (l *ledger[T]) holdOff(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delivery.notBefore = latest(l.delivery.notBefore, time.Now().Add(max(d, callGrace)))
}

// afterFailure returns how many calls have started, and whether the queue itself
// has cut calls short.
func (l *ledger[T]) afterFailure() (calls int64, cutOff bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.delivery.calls, l.state&delivering == 0 || l.outOfTimeLocked(time.Now())
}
