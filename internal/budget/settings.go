package budget

import (
	"errors"
	"fmt"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/setting"
)

// The variables that every shutdown reads.
const (
	GracePeriodVar = "LASTCALL_GRACE_PERIOD"
	DrainDelayVar  = "LASTCALL_DRAIN_DELAY"
)

// FromEnv reads the variables.
func FromEnv() (Budget, error) {
	grace, graceErr := setting.EnvDuration(GracePeriodVar)
	delay, delayErr := setting.EnvDuration(DrainDelayVar)
	b := Budget{DrainDelay: delay, InCluster: setting.InCluster()}
	if grace != nil {
		b.Variable = *grace
		if *grace == 0 {
			graceErr = errors.New(GracePeriodVar + ": 0 leaves no time to shut down; unset it for the default")
		}
	}
	return b, errors.Join(graceErr, delayErr)
}

// FromOptions merges the options of a manager or of serve.Run with the variables.
// With an error it returns the settings that were good.
func FromOptions(grace time.Duration, drainDelay *time.Duration) (Budget, error) {
	b, err := FromEnv()
	if grace < 0 {
		err = errors.Join(err, fmt.Errorf("option GracePeriod is negative: %s", grace))
	} else {
		b.Option = grace
	}
	switch {
	case drainDelay == nil:
	case *drainDelay < 0:
		err = errors.Join(err, fmt.Errorf("option DrainDelay is negative: %s", *drainDelay))
	default:
		b.DrainDelay = new(*drainDelay)
	}
	return b, err
}
