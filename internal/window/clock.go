package window

import (
	"sync"
	"time"
)

// clock knows a window's budget and when the window opened. It rings alarms at
// times that follow from them, and moves those alarms when the budget shrinks.
type clock struct {
	mu        sync.Mutex
	budget    Budget
	openedAt  time.Time
	abortedAt time.Time
	alarms    []*alarm
}

type alarm struct {
	when  func(reading) time.Time
	ring  func()
	timer *time.Timer
}

// reading is what a clock knows at one moment.
type reading struct {
	budget              Budget
	limits              Limits
	openedAt, abortedAt time.Time // Each is zero until it has happened.
}

func (r reading) isOpen() bool          { return !r.openedAt.IsZero() }
func (r reading) ceiling() time.Time    { return r.openedAt.Add(r.limits.Ceiling) }
func (r reading) endOfDelay() time.Time { return r.openedAt.Add(r.limits.DrainDelay) }

// elapsed returns the time since the window opened, or zero.
func (r reading) elapsed() time.Duration {
	if !r.isOpen() {
		return 0
	}
	return time.Since(r.openedAt)
}

func (c *clock) read() reading {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.readLocked()
}

func (c *clock) readLocked() reading {
	return reading{c.budget, c.budget.Limits(), c.openedAt, c.abortedAt}
}

func (c *clock) start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.openedAt = time.Now()
}

func (c *clock) noteAbort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.abortedAt = time.Now()
}

// revise ignores a change that would lengthen an open window, because hooks have
// been given their deadline, and any change after the ceiling.
func (c *clock) revise(change func(*Budget)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, budget := c.readLocked(), c.budget
	change(&budget)
	if before.isOpen() && (budget.Limits().Ceiling > before.limits.Ceiling || before.elapsed() >= before.limits.Ceiling) {
		return
	}
	c.budget = budget
	for _, a := range c.alarms {
		if a.timer != nil && a.timer.Stop() {
			c.set(a)
		}
	}
}

// at calls ring once, in a goroutine of its own.
func (c *clock) at(when func(reading) time.Time, ring func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := &alarm{when: when, ring: ring}
	c.alarms = append(c.alarms, a)
	c.set(a)
}

// set makes no timer that is already due; package sleep says why.
func (c *clock) set(a *alarm) {
	if wait := time.Until(a.when(c.readLocked())); wait > 0 {
		a.timer = time.AfterFunc(wait, a.ring)
	} else {
		go a.ring()
	}
}

// stop cancels the alarms that have not rung.
func (c *clock) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range c.alarms {
		if a.timer != nil {
			a.timer.Stop()
		}
	}
}
