package window

import (
	"errors"
	"fmt"
	"runtime/debug"
)

type panicError struct {
	text, stack string
}

func (e *panicError) Error() string { return "panic: " + e.text }

var errGoexit = errors.New("ended its goroutine with runtime.Goexit")

// Guard calls f and then done with its result, also when f panics or ends its
// goroutine.
func Guard(f func() error, done func(error)) {
	err := errGoexit
	defer func() {
		if value := recover(); value != nil {
			err = &panicError{fmt.Sprint(value), string(debug.Stack())}
		}
		done(err)
	}()
	err = f()
}

// PanicStack returns a key and value for the log if [Guard] made err from a
// panic, and otherwise nothing.
func PanicStack(err error) []any {
	if p, ok := errors.AsType[*panicError](err); ok {
		return []any{"stack", p.stack}
	}
	return nil
}
