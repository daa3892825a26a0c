package window

import (
	"context"
	"errors"
	"fmt"
	"reflect"
)

// State is flush.AppShutdown.
type State interface {
	OnShutdown(context.Context) error
}

// Wrapper is embedded by state that adds a rule to other state.
type Wrapper struct{ Inner State }

func (w Wrapper) inner() State { return w.Inner }

// StatePart returns the part that runs state's cleanup, with an error if state,
// or what it wraps, is nil.
func StatePart(name string, state State) *Part {
	p := &Part{Name: name, Hook: func(ctx context.Context) error { return state.OnShutdown(ctx) }}
	for layer := state; ; {
		if IsNil(layer) {
			p.Err = fmt.Errorf("%q: %w", name, errNilState)
			return p
		}
		// Two windows that hold equal state share it. That does not go for empty
		// structs such as flush.NoState, which are all equal to each other.
		if v := reflect.ValueOf(layer); v.Comparable() && reflect.Indirect(v).Type().Size() > 0 {
			p.States = append(p.States, layer)
		}
		wrapper, ok := layer.(interface{ inner() State })
		if !ok {
			return p
		}
		layer = wrapper.inner()
	}
}

var errNilState = errors.New("state is nil; use flush.NoState{} if there is nothing to clean up")

// IsNil reports whether value is nil, or a nil pointer or function.
func IsNil(value any) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil()
}
