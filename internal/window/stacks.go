package window

import (
	"context"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	labelKey = "lastcall"

	// Stacks are taken this long before the ceiling: a participant that obeys
	// its context is gone after it, and the profile's cost stays off the exit.
	stackLead = 20 * time.Millisecond

	maxStackBytes = 16 << 10 // for each participant
)

var lastLabel atomic.Uint64

func newLabel() string { return strconv.FormatUint(lastLabel.Add(1), 10) }

// withLabel labels this goroutine and all that it starts.
func withLabel(ctx context.Context, label string) context.Context {
	ctx = pprof.WithLabels(ctx, pprof.Labels(labelKey, label))
	pprof.SetGoroutineLabels(ctx)
	return ctx
}

// takeStacks files the labelled goroutines of the process by label.
func (w *Window) takeStacks() {
	defer w.stacksTaken.fire()
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder takes every write

	// The profile has a paragraph for each distinct stack and set of labels.
	stacks := map[string]string{}
	for paragraph := range strings.SplitSeq(profile.String(), "\n\n") {
		_, rest, labelled := strings.Cut(paragraph, `"`+labelKey+`":"`)
		label, _, _ := strings.Cut(rest, `"`)
		if room := maxStackBytes - len(stacks[label]); labelled && room > 0 {
			stacks[label] += paragraph[:min(len(paragraph), room)] + "\n\n"
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stacks = stacks
}
