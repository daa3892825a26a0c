// Package guard calls a user's code so that it cannot harm the shutdown: not by
// a panic, by an error that cannot be read, or by a logger that blocks.
package guard

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"runtime/pprof"
)

type panicError struct {
	text, stack string
}

func (e *panicError) Error() string { return "panic: " + e.text }

var errGoexit = errors.New("ended its goroutine with runtime.Goexit")

// Run calls f and then done with its result, also when f panics or ends its
// goroutine. The error that done gets is safe to print, to unwrap and to compare.
func Run(f func() error, done func(error)) {
	err := errGoexit
	defer func() {
		if value := recover(); value != nil {
			err = &panicError{fmt.Sprint(value), string(debug.Stack())}
		}
		done(readable(err))
	}()
	err = f()
}

// readable replaces an error whose methods panic, as those of a nil pointer do. It
// wraps one that is not equal to itself, such as Kubernetes' Aggregate.
func readable(err error) (safe error) {
	if err == nil {
		return nil
	}
	defer func() {
		if recover() != nil {
			safe = errors.New(fmt.Sprintf("%v (an error of type %T that cannot be read)", err, err)) //nolint:revive,staticcheck // It must not wrap err.
		}
	}()
	_, _ = err.Error(), errors.Is(err, errGoexit) // This visits every error that it wraps.
	if !reflect.ValueOf(err).Comparable() {
		return fmt.Errorf("%w", err)
	}
	return err
}

// PanicStack returns a key and value for the log if [Run] made err from a panic,
// and otherwise nothing.
func PanicStack(err error) []any {
	if p, ok := errors.AsType[*panicError](err); ok {
		return []any{"stack", p.stack}
	}
	return nil
}

// IsNil reports whether value is nil, or a nil pointer or function.
func IsNil(value any) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil()
}

// Detach drops the pprof labels that this goroutine has inherited. The library's
// own goroutines call it first, or the drain would take them for work that a
// handler has left behind.
func Detach() { pprof.SetGoroutineLabels(context.Background()) }
