package flush

import (
	"cmp"
	"errors"
	"time"

	"github.com/lastcall-k8s/lastcall/flush/internal/ledger"
	"github.com/lastcall-k8s/lastcall/internal/budget"
)

const (
	// forever is the length of a plan that has no deadline.
	forever = 100 * 365 * 24 * time.Hour

	// A queue that is finishing leaves a destination that has taken nothing for this
	// long. The first value is for one that loses nothing it has promised to keep.
	shortPatience           = 10 * time.Second
	patienceWithoutDeadline = time.Minute

	// A call is not hung before it has run for minHang, and hangMargin times as long
	// as the last good one. After maxCuts the destination is probably just slow.
	minHang    = 2 * time.Second
	hangMargin = 4
	maxCuts    = 2
)

var (
	errWaitTooLong = errors.New("the destination cannot be tried again in the time left")
	errSilent      = errors.New("the destination has taken nothing for too long")
)

// timetable says what a queue in a given state still has time for. Its methods
// only compute, and all but mayCall need a shutdown that has begun.
type timetable struct {
	ledger.Status
	hasStore, bestEffort bool
}

func (t timetable) allSaved() bool { return t.hasStore && t.Unsaved == 0 }

// deliverBy is when the queue stops delivering at the latest.
func (t timetable) deliverBy() time.Time {
	if t.hasStore {
		return t.Plan.ParkAt
	}
	return t.Plan.DeliverBy
}

// leaveAt is when a finishing queue stops, unless the destination takes a message first.
func (t timetable) leaveAt() time.Time {
	patience := forever
	switch {
	case t.allSaved() || t.bestEffort:
		patience = shortPatience
	case t.Plan.DeliverBy.Sub(t.Began) > forever/2:
		patience = patienceWithoutDeadline
	}
	return earliest(t.deliverBy(), budget.Latest(t.Began, t.SilentSince).Add(patience))
}

// mayCall reports whether a call to the sink may start. A working destination gets
// none shortly before the queue parks: it often acts on a call that is cut off, and
// the next queue would repeat that message.
func (t timetable) mayCall(now time.Time) bool {
	if !t.Begun() {
		return true
	}
	end := t.deliverBy()
	if t.Stage == ledger.Finishing && t.allSaved() && t.SinkErr == nil {
		end = t.lastCallAt()
	}
	return t.Stage < ledger.Stopping && now.Before(end)
}

func (t timetable) lastCallAt() time.Time {
	return t.Plan.ParkAt.Add(-t.Plan.ParkBy.Sub(t.Plan.ParkAt))
}

// hungAt is when a call is cut, so that another has a third of the time that was left.
func (t timetable) hungAt(began time.Time, cuts int) time.Time {
	if cuts >= maxCuts {
		return began.Add(forever)
	}
	began = budget.Latest(began, t.Began)
	end := t.leaveAt()
	if !end.After(began) { // The drain is still going on.
		end = t.deliverBy()
	}
	return began.Add(max(end.Sub(began)/3*2, minHang, hangMargin*t.CallTime))
}

// reasonToStop returns why there is no use in calling the sink any more, or else
// when to ask again.
func (t timetable) reasonToStop(now time.Time) (again time.Time, _ error) {
	end := t.deliverBy()
	if t.Stage == ledger.Finishing && t.Pending > 0 {
		end = t.leaveAt()
	}
	switch idle := t.Pending > 0 && t.Calls == 0; {
	case !now.Before(t.deliverBy()), idle && !t.mayCall(now):
		return never, cmp.Or(t.Plan.Cause, errStopped)
	case !now.Before(end):
		return never, errSilent
	case idle && !t.NotBefore.Before(end):
		return never, errWaitTooLong
	}
	return end, nil
}
