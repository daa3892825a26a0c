package flush

import (
	"sync"
	"time"
)

// never stands for a time that is not set.
var never time.Time

// event wakes the goroutines that wait for a change in something that a mutex
// guards. It does the work of sync.Cond where a wait also has a context and a
// time limit. Its methods need that mutex, and it costs nothing while nobody waits.
type event struct{ ch chan struct{} }

// next returns a channel that is closed when the event next fires.
func (e *event) next() <-chan struct{} {
	if e.ch == nil {
		e.ch = make(chan struct{})
	}
	return e.ch
}

func (e *event) fire() {
	if e.ch != nil {
		close(e.ch)
		e.ch = nil
	}
}

// wait releases mu until the event fires, other is closed, or it is time.
func (e *event) wait(mu *sync.Mutex, other <-chan struct{}, until time.Time) {
	fired := e.next()
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-fired:
	case <-other:
	case <-alarm(until):
	}
}

// alarm returns a channel that is ready at t, or nil for never.
func alarm(t time.Time) <-chan time.Time {
	if t.IsZero() {
		return nil
	}
	return time.After(max(time.Until(t), time.Nanosecond))
}

// earliest returns the earlier of two times, of which either may be never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
