package main

import (
	"errors"
	"fmt"
	"io"
	"time"
)

// counts is what one act measured.
type counts struct {
	// From the operator's log.
	sent, abandoned int
	ceiling         time.Duration

	// From the chat.
	delivered, repeated, chatMessages int
	sample                            string

	// From the clients and the kubelet.
	requests  int
	failures  []error
	exitCode  int // -1 after SIGKILL
	exitAfter time.Duration

	// recoveredAfter is the time from a SIGKILL to the arrival of the last message.
	recoveredAfter time.Duration
}

func (c counts) print(w io.Writer) {
	fmt.Fprintf(w, "\n  messages  %d sent, %d delivered (in %d chat posts), %d abandoned\n", c.sent, c.delivered, c.chatMessages, c.abandoned)
	if c.recoveredAfter > 0 {
		fmt.Fprintf(w, "  recovery  complete %.1f s after SIGKILL\n", c.recoveredAfter.Seconds())
	} else {
		fmt.Fprintf(w, "  requests  %d sent, %d failed\n", c.requests, len(c.failures))
		fmt.Fprintf(w, "  exit      code %d after %.2f s, against a ceiling of %g s and SIGKILL at %g s\n",
			c.exitCode, c.exitAfter.Seconds(), c.ceiling.Seconds(), gracePeriod.Seconds())
	}
	if c.sample != "" {
		fmt.Fprintf(w, "  the chat  %q\n", c.sample)
	}
}

// check returns all that is wrong.
func (c counts) check(t trouble) error {
	delivered, abandoned, exitCode, limit := kills, 0, 0, c.ceiling
	switch t {
	case chatDown:
		// The queue may try until the ceiling; the report must then beat SIGKILL.
		delivered, abandoned, exitCode, limit = 0, kills, 1, gracePeriod
	case killedWithChatDown:
		exitCode = -1
	}
	var errs []error
	want := func(what string, got, want int) {
		if got != want {
			errs = append(errs, fmt.Errorf("%s: got %d, want %d", what, got, want))
		}
	}
	want("messages sent", c.sent, kills)
	want("messages delivered", c.delivered, delivered)
	want("messages delivered twice", c.repeated, 0)
	want("messages reported as abandoned", c.abandoned, abandoned)
	want("failed requests", len(c.failures), 0)
	want("exit code", c.exitCode, exitCode)
	if c.ceiling <= 0 || c.exitAfter > limit {
		errs = append(errs, fmt.Errorf("exit after %v with a ceiling of %v: want at most %v", c.exitAfter, c.ceiling, limit))
	}
	return errors.Join(append(errs, c.failures[:min(len(c.failures), 5)]...)...)
}
