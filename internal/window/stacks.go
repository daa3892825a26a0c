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
	stackWait = 40 * time.Millisecond

	maxStackBytes = 16 << 10 // The limit is for each participant.
)

var lastLabel atomic.Uint64

func newLabel() string { return strconv.FormatUint(lastLabel.Add(1), 10) }

// withLabel labels this goroutine and all that it starts.
func withLabel(ctx context.Context, label string) context.Context {
	ctx = pprof.WithLabels(ctx, pprof.Labels(labelKey, label))
	pprof.SetGoroutineLabels(ctx)
	return ctx
}

// stackDump holds the stacks of the labelled goroutines of the process.
type stackDump struct {
	done    chan struct{}
	byLabel map[string]string // It may be read once done is closed.
}

// take is called once.
func (d *stackDump) take() {
	defer close(d.done)
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // A Builder takes every write.

	// The profile has a paragraph for each distinct stack and set of labels.
	d.byLabel = map[string]string{}
	for paragraph := range strings.SplitSeq(profile.String(), "\n\n") {
		_, rest, labelled := strings.Cut(paragraph, `"`+labelKey+`":"`)
		label, _, _ := strings.Cut(rest, `"`)
		if room := maxStackBytes - len(d.byLabel[label]); labelled && room > 0 {
			d.byLabel[label] += paragraph[:min(len(paragraph), room)] + "\n\n"
		}
	}
}

// await returns the stacks by label, or nil if taking them is too slow.
func (d *stackDump) await() map[string]string {
	select {
	case <-d.done:
		return d.byLabel
	case <-time.After(stackWait):
		return nil
	}
}
