package flush

import (
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// repairWait is the pause after a failure that a person must mend.
const repairWait = 30 * time.Second

// newBackoff returns pauses that double from first to longest, without end. Each
// is up to half longer at random, so that replicas do not retry in step.
func newBackoff(first, longest time.Duration) backoff.BackOff {
	// The library spreads a pause to both sides of its interval.
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(first*5/4), backoff.WithMaxInterval(longest*5/4), backoff.WithRandomizationFactor(0.2),
		backoff.WithMultiplier(2), backoff.WithMaxElapsedTime(0))
}

// jittered returns d and up to a fifth more.
func jittered(d time.Duration) time.Duration { return d + rand.N(d/5) }

// pause is a wait between calls to the sink. The zero value is no wait.
type pause struct {
	until     time.Time
	forRepair bool // it is long, because a person must mend the destination
}

func pauseForRepair() pause { return pause{time.Now().Add(jittered(repairWait)), true} }

// pacer gives a worker the pauses after failures in a row.
type pacer struct {
	hurried bool            // the shutdown has begun, so pauses are short
	pauses  backoff.BackOff // nil until the first failure
}

func (p *pacer) next() pause {
	switch {
	case p.pauses != nil:
	case p.hurried:
		p.pauses = newBackoff(50*time.Millisecond, 400*time.Millisecond)
	default:
		p.pauses = newBackoff(100*time.Millisecond, 20*time.Second)
	}
	return pause{until: time.Now().Add(p.pauses.NextBackOff())}
}

func (p *pacer) reset() { p.pauses = nil }
