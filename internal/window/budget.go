package window

import (
	"errors"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/setting"
)

// The variables that every window reads.
const (
	GracePeriodVar = "LASTCALL_GRACE_PERIOD"
	DrainDelayVar  = "LASTCALL_DRAIN_DELAY"
)

const (
	defaultGrace        = 10 * time.Second // Docker's default and kubebuilder's scaffold
	defaultClusterDelay = 5 * time.Second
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
	// Lease lowers the ceiling when work must end before a lost lease expires.
	Lease time.Duration
	// MayBeShorter says that the kubelet may grant as little as 2 s.
	MayBeShorter bool

	// DrainDelay is the user's choice, or nil for the default.
	DrainDelay *time.Duration
	// PreStop is the part of the Pod's termination that is known to have passed
	// before the signal. It shortens the default drain delay.
	PreStop   time.Duration
	InCluster bool
}

// Limits are the times that follow from a [Budget].
type Limits struct {
	Grace time.Duration
	// Source says where Grace comes from. It is "default" only for a guess.
	Source     string
	Ceiling    time.Duration
	DrainDelay time.Duration
}

// BudgetFromEnv reads the variables.
func BudgetFromEnv() (Budget, error) {
	grace, graceErr := setting.EnvDuration(GracePeriodVar)
	delay, delayErr := setting.EnvDuration(DrainDelayVar)
	budget := Budget{DrainDelay: delay, InCluster: setting.InCluster()}
	if grace != nil {
		budget.Variable = *grace
		if *grace == 0 {
			graceErr = errors.New(GracePeriodVar + ": 0 leaves no time to shut down; unset it for the default")
		}
	}
	return budget, errors.Join(graceErr, delayErr)
}

// Limits takes the shortest grace period that is known, and derives the ceiling
// and the drain delay from it.
func (b Budget) Limits() Limits {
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

	l.Ceiling = l.Grace - reserve(l.Grace)
	switch {
	case l.Grace == 0:
		l = Limits{Grace: b.Timeout, Source: "GracefulShutdownTimeout", Ceiling: b.Timeout}
	case b.Timeout > 0:
		l.Ceiling = min(l.Ceiling, b.Timeout)
	}
	if b.Lease > 0 {
		l.Ceiling = min(l.Ceiling, b.Lease)
	}

	switch {
	case b.DrainDelay != nil:
		l.DrainDelay = *b.DrainDelay
	case b.InCluster:
		l.DrainDelay = max(defaultClusterDelay-b.PreStop, 0)
	}
	l.DrainDelay = min(l.DrainDelay, l.Ceiling/2)
	return l
}

// reserve is the end of a span that is kept for a last step: writing the report
// before SIGKILL, or parking before the ceiling.
func reserve(span time.Duration) time.Duration { return min(time.Second, span/4) }
