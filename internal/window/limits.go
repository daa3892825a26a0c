package window

import (
	"sync"

	"github.com/lastcall-k8s/lastcall/internal/budget"
)

// limitsLine keeps the log's line about the limits true. Without a server there
// is no drain delay, so the line is written again if the first server comes late.
type limitsLine struct {
	shortened sync.Once

	mu                 sync.Mutex
	written, hasServer bool
}

// LogLimits writes, once, the line that says what a shutdown will have to fit.
func (w *Window) LogLimits() {
	l := &w.limitsLine
	l.mu.Lock()
	first, hasServer := !l.written, l.hasServer
	l.written = true
	l.mu.Unlock()
	if !first {
		return
	}
	w.writeLimits(w.Limits(), hasServer)
	w.logShortenedDelay()
}

// logShortenedDelay says, once, that the drain delay is not the one that the user set.
// That can show at the start, or only when a hook asks for the reserve.
func (w *Window) logShortenedDelay() {
	now := w.clock.read()
	if asked := now.budget.DrainDelay; asked != nil && *asked != now.limits.DrainDelay {
		w.limitsLine.shortened.Do(func() {
			w.Log().Info("The drain delay is cut, to leave time for requests", "requested", asked.String(), "used", now.limits.DrainDelay.String())
		})
	}
}

func (w *Window) noteServer() {
	l := &w.limitsLine
	l.mu.Lock()
	outdated := l.written && !l.hasServer
	l.hasServer = true
	l.mu.Unlock()
	if limits := w.Limits(); outdated && limits.DrainDelay > 0 {
		w.writeLimits(limits, true)
	}
}

func (w *Window) writeLimits(l budget.Limits, hasServer bool) {
	if !hasServer {
		l.DrainDelay = 0
	}
	w.Log().Info("Shutdown limits", "gracePeriod", l.Grace.String(), "source", l.Source,
		"ceiling", l.Ceiling.String(), "drainDelay", l.DrainDelay.String())
}
