package flush

import (
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v4"
)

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
