package window

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
)

// clock knows a window's budget and when the window opened. It rings alarms at
// times that follow from them, and moves those alarms when the budget changes.
type clock struct {
	current atomic.Pointer[reading] // It is replaced under the lock, and read without it.

	mu     sync.Mutex
	alarms []*alarm
}

func newClock(b budget.Budget) *clock {
	c := new(clock)
	c.current.Store(&reading{budget: b, limits: b.Limits()})
	return c
}

type alarm struct {
	when  func(budget.Limits) time.Duration
	ring  func()
	timer *time.Timer
}

// reading is what a clock knows at one moment. It never changes.
type reading struct {
	budget   budget.Budget
	limits   budget.Limits
	openedAt time.Time // It is zero until the window has opened.
}

func (r *reading) isOpen() bool { return !r.openedAt.IsZero() }

func (r *reading) cutOf(turn budget.Turn) time.Time { return r.openedAt.Add(r.limits.Cut[turn]) }

// elapsed returns the time since the window opened, or zero.
func (r *reading) elapsed() time.Duration {
	if !r.isOpen() {
		return 0
	}
	return time.Since(r.openedAt)
}

func (c *clock) read() *reading { return c.current.Load() }

func (c *clock) start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	opened := *c.read()
	opened.openedAt = time.Now()
	c.current.Store(&opened)
}

// revise reports whether the limits have moved. It ignores a change that would raise
// the ceiling of an open window, because hooks have been given their deadline, and
// any change after the ceiling.
func (c *clock) revise(change func(*budget.Budget)) (moved bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.read()
	changed := before.budget
	change(&changed)
	after := changed.Limits()
	if before.isOpen() && (after.Ceiling > before.limits.Ceiling || before.elapsed() >= before.limits.Ceiling) {
		return false
	}
	c.current.Store(&reading{changed, after, before.openedAt})
	if after == before.limits {
		return false
	}
	for _, a := range c.alarms {
		if a.timer != nil && a.timer.Stop() {
			c.set(a)
		}
	}
	return true
}

// at calls ring once, in a goroutine of its own. when counts from the opening.
func (c *clock) at(when func(budget.Limits) time.Duration, ring func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := &alarm{when: when, ring: ring}
	c.alarms = append(c.alarms, a)
	c.set(a)
}

// set makes no timer that is already due; package sleep says why.
func (c *clock) set(a *alarm) {
	now := c.read()
	if wait := a.when(now.limits) - now.elapsed(); wait > 0 {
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
