package window

import "sync"

// event is something that happens once. Firing it again does nothing.
type event struct {
	ch   chan struct{}
	fire func()
}

func newEvent() event {
	ch := make(chan struct{})
	return event{ch, sync.OnceFunc(func() { close(ch) })}
}

func (e event) happened() bool { return isClosed(e.ch) }

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// closed returns a channel for what has happened already.
func closed() <-chan struct{} {
	ch := make(chan struct{})
	close(ch)
	return ch
}
