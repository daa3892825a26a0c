package window

import (
	"context"
	"sync"
)

type (
	windowKey struct{}
	hookKey   struct{}
	taskKey   struct{}
)

// From returns the window that ctx came from, or nil.
func From(ctx context.Context) *Window {
	w, _ := ctx.Value(windowKey{}).(*Window)
	return w
}

// InHook reports whether ctx came from a hook.
func InHook(ctx context.Context) bool { return ctx.Value(hookKey{}) != nil }

// Drained returns a channel that, in a hook, is closed once the window's
// servers and runnables have stopped, and so have the servers of the windows
// that stop together with it. Outside a hook it is closed already.
func Drained(ctx context.Context) <-chan struct{} {
	w, _ := ctx.Value(hookKey{}).(*Window)
	if w == nil {
		return closed
	}
	relatives := w.stoppingRelatives()
	if len(relatives) == 0 {
		return w.drained.ch
	}
	all := make(chan struct{})
	go func() {
		for _, relative := range relatives {
			if !w.await(relative.serversDrained.ch) {
				return
			}
		}
		if w.await(w.drained.ch) {
			close(all)
		}
	}()
	return all
}

var closed = func() chan struct{} {
	ch := make(chan struct{})
	close(ch)
	return ch
}()

// await reports whether done was closed before the window was cut off.
func (w *Window) await(done <-chan struct{}) bool {
	select {
	case <-done:
		return w.live.Err() == nil
	case <-w.live.Done():
		return false
	}
}

// each calls f for all items at once, and waits.
func each[T any](items []T, f func(int, T)) {
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { f(i, item) })
	}
	wg.Wait()
}
