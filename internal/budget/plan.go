package budget

import "time"

// Plan is the time that a queue has left.
type Plan struct {
	DeliverBy time.Time // It is when a queue without a store gives up.
	ParkAt    time.Time // It is when one with a store starts to park,
	ParkBy    time.Time // and this is when that one gives up.
	Cause     error     // It is why the queue gives up.
}

// PlanUntil shares out the time from start to end.
func PlanUntil(start, end time.Time, cause error) Plan {
	parking := lastStep(max(end.Sub(start), 0))
	return Plan{DeliverBy: end, ParkAt: end.Add(-parking), ParkBy: end.Add(-parking / 20), Cause: cause}
}

// PlanToLeave allows parking only, for a second at most.
func PlanToLeave(now time.Time, cause error) Plan {
	return Plan{DeliverBy: now, ParkAt: now, ParkBy: now.Add(time.Second), Cause: cause}
}

// Within returns p, cut to fit other.
func (p Plan) Within(other Plan) Plan {
	if other.DeliverBy.Before(p.DeliverBy) {
		p.DeliverBy, p.Cause = other.DeliverBy, other.Cause
	}
	if other.ParkAt.Before(p.ParkAt) {
		p.ParkAt = other.ParkAt
	}
	if other.ParkBy.Before(p.ParkBy) {
		p.ParkBy = other.ParkBy
	}
	return p
}

// Latest returns the later of two times.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
