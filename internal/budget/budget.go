// Package budget shares out the time between SIGTERM and SIGKILL: from a grace
// period to the ceiling, the drain delay and the reserve. It reads no clock.
package budget

import "time"

const (
	defaultGrace        = 10 * time.Second // Docker's default and kubebuilder's scaffold
	defaultClusterDelay = 5 * time.Second
	maxReserve          = 5 * time.Second
	// minDrain is what a drain delay that the user set must leave for requests.
	minDrain = 2 * time.Second
)

// Turn is a step of the shutdown that can be cut to leave time for later ones.
type Turn int

// The turns, in order.
const (
	Drain    Turn = iota // Servers, runnables and their goroutines end.
	Backends             // What those use ends.
	Hooks                // Hooks end, and queues close.
	Last                 // The rest ends. Nothing can wait behind it.
	Turns
)

// Budget is what is known about the time between SIGTERM and SIGKILL. A zero
// duration is unknown.
type Budget struct {
	// Option, Variable and Pod are the grace period as each of them gives it.
	Option, Variable, Pod time.Duration
	// Deletion is what the Pod's deletion left at the signal.
	Deletion time.Duration
	// Timeout is GracefulShutdownTimeout. It lowers the ceiling, and is the
	// ceiling if no grace period is known.
	Timeout time.Duration
	// Abort is when the last messages must have left, after a failure that ends
	// the shutdown at once.
	Abort time.Duration

	// DrainDelay is the user's choice, or nil for the default.
	DrainDelay *time.Duration
	// PreStop is the part of the Pod's termination that is known to have passed
	// before the signal. It shortens the default drain delay.
	PreStop   time.Duration
	InCluster bool

	// Waiting counts, for each turn, what cannot run until that turn has ended.
	Waiting [Turns]int
}

// Limits are the times that follow from a [Budget]. They count from the signal.
type Limits struct {
	Grace time.Duration
	// Source says where Grace comes from. It is "default" only for a guess.
	Source  string
	Ceiling time.Duration
	// Reserve is the time before the ceiling that is kept for what waits.
	Reserve    time.Duration
	DrainDelay time.Duration
	// Cut is when each turn is cut.
	Cut [Turns]time.Duration
}

// Limits takes the shortest grace period that is known, and derives the rest from it.
func (b Budget) Limits() Limits {
	l := b.ceiling()
	l.Reserve = min(l.Ceiling/5, maxReserve)
	kept := [Turns]time.Duration{Drain: l.Reserve, Backends: l.Reserve * 3 / 4, Hooks: l.Reserve / 2}
	waiting := 0
	for turn := Last; turn >= Drain; turn-- {
		l.Cut[turn] = l.Ceiling
		if waiting += b.Waiting[turn]; waiting > 0 {
			l.Cut[turn] -= kept[turn]
		}
		if b.Abort > 0 {
			l.Cut[turn] = min(l.Cut[turn], b.Abort)
		}
	}

	switch {
	case b.DrainDelay != nil:
		l.DrainDelay = min(*b.DrainDelay, max(l.Cut[Drain]-minDrain, l.Ceiling/2))
	case b.InCluster:
		l.DrainDelay = min(max(defaultClusterDelay-b.PreStop, 0), l.Ceiling/2)
	}
	return l
}

func (b Budget) ceiling() Limits {
	var l Limits
	consider := func(source string, grace time.Duration) {
		if grace > 0 && (l.Grace == 0 || grace < l.Grace) {
			l.Grace, l.Source = grace, source
		}
	}
	consider("option", b.Option)
	consider(GracePeriodVar, b.Variable)
	consider("pod", b.Pod)
	if l.Grace == 0 && b.Timeout <= 0 {
		consider("default", defaultGrace)
	}
	consider("pod deletion", b.Deletion)

	l.Ceiling = l.Grace - lastStep(l.Grace)
	switch {
	case l.Grace == 0:
		l = Limits{Grace: b.Timeout, Source: "GracefulShutdownTimeout", Ceiling: b.Timeout}
	case b.Timeout > 0:
		l.Ceiling = min(l.Ceiling, b.Timeout)
	}
	return l
}

// lastStep is the end of a span that is kept for one more step: writing the report
// before SIGKILL, or parking before the ceiling.
func lastStep(span time.Duration) time.Duration { return min(time.Second, span/4) }
