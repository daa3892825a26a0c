// Package expect holds the small assertions that the tests share.
package expect

import (
	"errors"
	"strings"
	"testing"
	"time"
)

const (
	// patience is long, because it only decides how soon a failing test gives up.
	patience     = 2 * time.Minute
	pollInterval = 20 * time.Millisecond
)

// NoError stops the test if err is not nil.
func NoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Error checks that err is not nil, and that its text has all the parts.
func Error(tb testing.TB, err error, parts ...string) {
	tb.Helper()
	if err == nil {
		tb.Fatalf("got no error, want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			tb.Errorf("error %q lacks %q", err, part)
		}
	}
}

// Equal checks that got is want.
func Equal[V comparable](tb testing.TB, what string, got, want V) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// Must returns value, and panics if err is not nil.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Eventually waits until holds returns true, and stops the test if it never does.
func Eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	Poll(tb, what, pollInterval, func() error {
		if holds() {
			return nil
		}
		return errors.New("it did not happen")
	})
}

// Poll calls check at the given interval until it returns nil. If it never
// does, the test stops with its last error.
func Poll(tb testing.TB, what string, interval time.Duration, check func() error) {
	tb.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(interval) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting for %s: %v", what, err)
		}
	}
}
