package chat

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

const (
	// burst is how many calls may run ahead of the rate.
	burst = 3
	// burstGap lies between their starts, or a nearby service would let the first
	// few messages of a backlog use up the burst.
	burstGap = 100 * time.Millisecond
	// longWait is exceeded only under a limit per minute.
	longWait = time.Second
)

var errPacing = errors.New("waiting for the chat's rate limit")

// pacer keeps calls within a service's rates. A call is counted when it has
// ended, so that jitter on the way cannot bring two of them too close together.
type pacer struct {
	calls     *rate.Limiter // every request
	posts     *rate.Limiter // only those that posted a message
	notBefore time.Time     // for burstGap, or as the service asked
	reason    error         // for a wait that is handed to the queue
}

func newPacer(perMinute int) pacer {
	p := pacer{calls: rate.NewLimiter(1, burst), posts: rate.NewLimiter(1, burst), reason: errPacing}
	if perMinute > 0 {
		// The burst is part of the minute's allowance.
		p.posts = rate.NewLimiter(rate.Limit(perMinute-burst)/60, burst)
	}
	return p
}

func (p *pacer) delay() time.Duration {
	delay := time.Until(p.notBefore)
	for _, l := range []*rate.Limiter{p.calls, p.posts} {
		delay = max(delay, time.Duration(math.Ceil((1-l.Tokens())/float64(l.Limit())*float64(time.Second))))
	}
	return delay
}

// wait returns when the next call is due, or hands the wait to the queue:
//   - if the call would be left with less time than the wait took, since a call
//     that is cut off may have posted, and its retry would post again;
//   - if the wait is long and the call has room for more. The queue then adds what
//     is sent meanwhile, which would otherwise need a second long wait.
func (p *pacer) wait(ctx context.Context, hasRoom bool) error {
	delay := p.delay()
	if delay <= 0 {
		return ctx.Err()
	}
	if deadline, ok := ctx.Deadline(); ok && (delay > time.Until(deadline)/2 || delay > longWait && hasRoom) {
		return flush.RetryAfter(p.reason, delay)
	}
	return sleep.For(ctx, delay)
}

// count records a call that has ended with err.
func (p *pacer) count(start time.Time, err error) {
	p.notBefore = start.Add(burstGap)
	p.calls.Reserve()
	if err == nil {
		p.posts.Reserve()
		p.reason = errPacing
	} else {
		// The queue reports only the last error. This takes its words, not its marks.
		p.reason = fmt.Errorf("%w, after: %s", errPacing, err.Error())
	}
	if t, ok := errors.AsType[*throttledError](err); ok && t.wait > 0 {
		p.notBefore = time.Now().Add(t.wait)
	}
}
