package process

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// After a profile, the next one waits this many times as long as it will take.
	// With the garbage that profiles make, a census then uses under a fifth of a core.
	pauseFactor = 14
	// While the number of goroutines stays the same, profiles are this much rarer.
	// They are still needed, because one goroutine may end as another starts.
	quietFactor   = 3
	minQuietPause = 50 * time.Millisecond
)

// Census looks at the goroutines of one shutdown, no more often than is cheap. A
// profile takes about a millisecond in an operator, and 40 with 10,000 goroutines.
type Census struct {
	prefix string
	begun  atomic.Int64 // It counts the profiles that have begun.
	last   atomic.Pointer[[]Goroutines]

	mu    sync.Mutex
	at    time.Time     // It is when the last profile ended,
	cost  time.Duration // this is how long that took,
	total int           // and this is how many goroutines the process had.
}

// NewCensus returns a census of the goroutines whose label starts with prefix.
func NewCensus(prefix string) *Census {
	c := &Census{prefix: prefix}
	c.last.Store(new([]Goroutines))
	return c
}

// Last returns the last profile, without waiting.
func (c *Census) Last() []Goroutines { return *c.last.Load() }

// Mark stands for this moment in a later call of Since.
func (c *Census) Mark() int64 { return c.begun.Load() }

// Since returns a profile that began after the mark. It takes one only if it must.
func (c *Census) Since(mark int64) []Goroutines {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.begun.Load() == mark {
		c.take()
	}
	return c.Last()
}

// Now returns a profile that began after the call.
func (c *Census) Now() []Goroutines { return c.Since(c.Mark()) }

// Recent returns the last profile, or a new one if that is due. It follows Since.
// outdated says that the number of goroutines has changed since the profile.
func (c *Census) Recent() (_ []Goroutines, outdated bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	total := runtime.NumGoroutine()
	pause := pauseFactor * c.cost * time.Duration(min(total, c.total)) / time.Duration(c.total)
	// A goroutine that had not begun may be the library's, which drops its label and goes on.
	if total == c.total && !slices.ContainsFunc(c.Last(), func(g Goroutines) bool { return g.IsWork && g.Func == "" }) {
		pause = max(quietFactor*pause, minQuietPause)
	}
	if time.Since(c.at) >= pause {
		c.take()
		return c.Last(), false
	}
	return c.Last(), total != c.total
}

func (c *Census) take() {
	c.begun.Add(1)
	start := time.Now()
	c.total = runtime.NumGoroutine()
	c.last.Store(new(LabelledGoroutines(c.prefix)))
	c.at = time.Now()
	c.cost = c.at.Sub(start)
}
