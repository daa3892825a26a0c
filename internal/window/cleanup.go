package window

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/process"
)

// State is flush.AppShutdown.
type State interface {
	OnShutdown(context.Context) error
}

// Wrapper is embedded by state that adds a rule to other state.
type Wrapper struct{ Inner State }

func (w Wrapper) inner() State { return w.Inner }

var errNilState = errors.New("state is nil; use flush.NoState{} if there is nothing to clean up")

// StatePart returns the part that runs state's cleanup, with an error if state,
// or what it wraps, is nil.
func StatePart(name string, state State) *Part {
	p := &Part{Name: name, Hook: func(ctx context.Context) error { return CleanUp(ctx, state) }}
	for layer := state; ; {
		if guard.IsNil(layer) {
			p.Err = fmt.Errorf("%q: %w", name, errNilState)
			return p
		}
		// Two windows that hold equal state share it. That does not go for empty
		// structs such as flush.NoState, which are all equal to each other.
		if v := reflect.ValueOf(layer); v.Comparable() && reflect.Indirect(v).Type().Size() > 0 {
			p.states = append(p.states, layer)
		}
		wrapper, ok := layer.(interface{ inner() State })
		if !ok {
			p.innermost = layer
			return p
		}
		layer = wrapper.inner()
	}
}

// cleanup is the OnShutdown of a runnable. It runs once, when the runnable's Start
// has returned. The window's lock guards started, stage and group, which are final
// once the window has opened.
type cleanup struct {
	name  string
	state State

	started bool
	stage   stage
	group   *Group

	taken           atomic.Bool
	returned, ended event // The first is about Start, and the second about OnShutdown.
}

// identity returns a key that is equal for the same state, or nil if there is none.
func identity(state State) any {
	if state == nil || !reflect.ValueOf(state).Comparable() {
		return nil
	}
	return state
}

func (w *Window) addCleanup(name string, state State) *cleanup {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := identity(state)
	c := w.hooks.cleanupOf[key]
	if c == nil && w.state == notOpened {
		c = &cleanup{name: name, state: state, returned: newEvent(), ended: newEvent()}
		if w.hooks.cleanups = append(w.hooks.cleanups, c); key != nil {
			w.hooks.cleanupOf[key] = c
		}
	}
	return c
}

// CleanUp calls the state's OnShutdown. If the state is also a runnable of the window
// whose hook ctx came from, it follows the rules of a [cleanup].
func CleanUp(ctx context.Context, state State) error {
	if from := originOf(ctx); from.inHook() {
		if c := from.window.hooks.cleanupFor(state); c != nil {
			return c.run(ctx)
		}
	}
	return state.OnShutdown(ctx)
}

func (c *cleanup) run(ctx context.Context) error {
	switch {
	case !c.started:
		Conclude(ctx, Skipped, "")
		return nil
	case c.taken.Swap(true):
		return nil
	case c.stage == caches: // It stops after the hooks.
		putOff(ctx, caches, c.returned.ch, "its Start had not returned", c.state.OnShutdown)
		return nil
	}
	defer c.ended.fire()
	if err := awaitTurn(ctx, c.returned.ch, "its Start had not returned"); err != nil {
		return err
	}
	if from := originOf(ctx); c.group != nil { // The lease then waits for the goroutines that it starts.
		from.label += leaderMark
		ctx = process.Label(withOrigin(ctx, from), from.label, "")
	}
	return c.state.OnShutdown(ctx)
}
