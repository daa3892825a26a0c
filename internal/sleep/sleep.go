// Package sleep waits in a way that a context can end.
package sleep

import (
	"context"
	"time"
)

// For returns nil after d, or ctx's error if that ends first. With nothing to wait
// for it sets no timer: on testing/synctest's clock, timers that are already due
// can crash the race detector.
func For(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
