package window

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// BudgetFromOptions merges the options of a manager or of serve.Run with the
// variables. With an error it returns the settings that were good.
func BudgetFromOptions(grace time.Duration, drainDelay *time.Duration) (Budget, error) {
	budget, err := BudgetFromEnv()
	if grace < 0 {
		err = errors.Join(err, fmt.Errorf("option GracePeriod is negative: %s", grace))
	} else {
		budget.Option = grace
	}
	switch {
	case drainDelay == nil:
	case *drainDelay < 0:
		err = errors.Join(err, fmt.Errorf("option DrainDelay is negative: %s", *drainDelay))
	default:
		budget.DrainDelay = new(*drainDelay)
	}
	return budget, err
}

// limitsLine keeps the log's line about the limits true. Without a server there
// is no drain delay, so the line is written again if the first server comes late.
type limitsLine struct {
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
	now := w.clock.read()
	w.writeLimits(now.limits, hasServer)
	if asked := now.budget.DrainDelay; asked != nil && *asked != now.limits.DrainDelay {
		w.log.Info("The drain delay is cut to half the ceiling", "requested", asked.String(), "used", now.limits.DrainDelay.String())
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

func (w *Window) writeLimits(l Limits, hasServer bool) {
	if !hasServer {
		l.DrainDelay = 0
	}
	w.log.Info("Shutdown limits", "gracePeriod", l.Grace.String(), "source", l.Source,
		"ceiling", l.Ceiling.String(), "drainDelay", l.DrainDelay.String())
}
