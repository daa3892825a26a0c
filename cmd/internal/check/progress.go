//go:build linux || darwin

package check

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

const eraseLine = "\r\x1b[K"

// progress shows what the check is waiting for. A terminal has one line for it, with
// a clock. Anything else gets a line for each step.
type progress struct {
	screen
	cancel  context.CancelFunc
	drawing sync.WaitGroup
}

func (p *progress) show(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if !p.terminal {
		fmt.Fprintln(p, text)
		return
	}
	p.stop()
	var ctx context.Context
	ctx, p.cancel = context.WithCancel(context.Background())
	p.drawing.Go(func() {
		for began := time.Now(); ctx.Err() == nil; _ = sleep.For(ctx, 100*time.Millisecond) {
			// A line that wraps could not be erased.
			clock := fmt.Sprintf("%5.1fs ", time.Since(began).Seconds())
			fmt.Fprintf(p, "%s%s%.*s", eraseLine, p.paint(faint, clock), p.width-len(clock)-1, text)
		}
		fmt.Fprint(p, eraseLine)
	})
}

// stop erases the line.
func (p *progress) stop() {
	if p.cancel != nil {
		p.cancel()
		p.drawing.Wait()
	}
}
