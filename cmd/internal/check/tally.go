//go:build linux || darwin

package check

import (
	"sync"
	"time"
)

// slotLength is how finely the timeline knows when a request ended.
const slotLength = 20 * time.Millisecond

// counts says how the requests ended. It keeps nothing for a single request.
type counts struct {
	start    time.Time
	slots    []requests // There is one for each slotLength since start.
	failures map[findingID]failures
}

// failures are the failed requests of one kind.
type failures struct {
	count int
	// These describe the first of them.
	at          time.Time
	url, detail string
}

func (c counts) total() requests {
	var total requests
	for _, slot := range c.slots {
		total.Sent += slot.Sent
		total.Failed += slot.Failed
	}
	return total
}

// tally gathers the counts while traffic runs.
type tally struct {
	mu       sync.Mutex
	counts   counts
	answered map[string]bool // It has the URLs at which a request has passed.
}

func newTally() *tally {
	return &tally{counts: counts{start: time.Now(), failures: map[findingID]failures{}}, answered: map[string]bool{}}
}

// add counts a request that has just ended. With no failure, it passed.
func (t *tally) add(url string, failure findingID, detail string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, c := time.Now(), &t.counts
	slot := int(now.Sub(c.start) / slotLength)
	for len(c.slots) <= slot {
		c.slots = append(c.slots, requests{})
	}
	c.slots[slot].Sent++
	if failure == "" {
		t.answered[url] = true
		return
	}
	c.slots[slot].Failed++
	f, known := c.failures[failure]
	if !known {
		f = failures{at: now, url: url, detail: detail}
	}
	f.count++
	c.failures[failure] = f
}

func (t *tally) hasPassed(url string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.answered[url]
}
