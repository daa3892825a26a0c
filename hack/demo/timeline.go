package main

import (
	"context"
	"fmt"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// timeline prints what happens as it happens, timed from the signal.
type timeline struct {
	signalled chan struct{}
	signalAt  time.Time // set before signalled is closed
}

func newTimeline() *timeline { return &timeline{signalled: make(chan struct{})} }

func (t *timeline) signal() {
	t.signalAt = time.Now()
	close(t.signalled)
}

func (t *timeline) say(who, format string, args ...any) {
	when := "before"
	select {
	case <-t.signalled:
		when = fmt.Sprintf("%.3f s", time.Since(t.signalAt).Seconds())
	default:
	}
	fmt.Printf("  %8s  %-8s  %s\n", when, who, fmt.Sprintf(format, args...))
}

func (t *timeline) sleepUntil(ctx context.Context, afterSignal time.Duration) {
	_ = sleep.For(ctx, time.Until(t.signalAt.Add(afterSignal))) // play returns ctx's error
}
