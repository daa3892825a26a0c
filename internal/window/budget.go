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
	Option, Variable, Pod time.Duration // the grace period, by source
	Deletion              time.Duration // what the Pod's deletion left, at the signal
	Timeout               time.Duration // lowers the ceiling
	// MayBeShorter says that the kubelet may grant as little as 2 s.
	MayBeShorter bool

	DrainDelay *time.Duration
	PreStop    time.Duration // already spent in a preStop sleep
	InCluster  bool
}

// Limits are the times that follow from a [Budget].
type Limits struct {
	Grace      time.Duration
	Source     string // of Grace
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

// Limits applies the rules.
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
	if l.Grace == 0 {
		consider("default", defaultGrace)
	}
	consider("pod deletion", b.Deletion)

	l.Ceiling = l.Grace - reserve(l.Grace)
	if b.Timeout > 0 {
		l.Ceiling = min(l.Ceiling, b.Timeout)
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
