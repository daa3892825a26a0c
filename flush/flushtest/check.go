// Package flushtest tests the cleanup of application state on the fake clock of
// testing/synctest, so that a 30 s grace period takes no real time.
//
// State under test must not wait on a real network or file. As a real shutdown
// does, the package looks at every queue in the process, so do not use it in a
// test that runs in parallel with others that have queues.
package flushtest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// Check fails the test unless the state's cleanup fits the grace period, returns
// no error, loses no message, and returns promptly when it is cancelled part of
// the way through. newState is called several times, each on a new fake clock,
// and should return state with its worst backlog.
func Check(t *testing.T, grace time.Duration, newState func(*testing.T) flush.AppShutdown) {
	t.Helper()
	if err := check(t, grace, newState); err != nil {
		t.Error(err)
	}
}

// Shutdown runs one shutdown of the state as a manager would, and returns what
// its Start would. Call it inside synctest.Test, and assert what you like.
func Shutdown(grace time.Duration, state flush.AppShutdown) error {
	return shutdown(budget.Budget{Option: grace}, partOf(state))
}

func partOf(state flush.AppShutdown) *window.Part {
	return window.StatePart(fmt.Sprintf("%T", state), state)
}

func shutdown(b budget.Budget, part *window.Part) error {
	if b.Option <= 0 {
		return fmt.Errorf("the grace period is not positive: %s", b.Option)
	}
	w := window.New(window.Config{Budget: b, Values: context.Background()})
	if err := w.Join(part); err != nil {
		return err
	}
	signal, send := context.WithCancel(context.Background())
	return w.Run(signal, send).Err
}

func check(t *testing.T, grace time.Duration, newState func(*testing.T) flush.AppShutdown) error {
	took, err := trial(t, budget.Budget{Option: grace}, newState)
	if err != nil || took == 0 {
		return err
	}
	const cuts = 4
	for i := range time.Duration(cuts) {
		cut := max(took*(2*i+1)/(2*cuts), 1)
		returned, err := trial(t, budget.Budget{Option: grace, Timeout: cut}, newState)
		if errors.Is(err, errBlocked) {
			return fmt.Errorf("cancelled after %s: %w", cut, errBlocked)
		}
		if late := returned - cut; late > min(100*time.Millisecond, took/(4*cuts)) {
			return fmt.Errorf("OnShutdown ignores its context: cancelled after %s, it ran for %s more", cut, late)
		}
	}
	return nil
}

var errBlocked = errors.New("the state left goroutines that are blocked for ever")

// trial shuts down new state on a new clock, and returns how long its hook took.
func trial(t *testing.T, b budget.Budget, newState func(*testing.T) flush.AppShutdown) (time.Duration, error) {
	var took time.Duration
	var errs []error
	blocked := bubble(t, func(t *testing.T) {
		others := process.Queues()
		part := partOf(newState(t))
		hook, start, returned := part.Hook, time.Now(), make(chan time.Duration, 1)
		part.Hook = func(ctx context.Context) error {
			defer func() { returned <- time.Since(start) }()
			return hook(ctx)
		}
		errs = append(errs, shutdown(b, part))
		for _, q := range process.Queues() {
			if !slices.Contains(others, q) {
				errs = append(errs, audit(q))
			}
		}
		time.Sleep(time.Hour) // for whatever has overrun
		select {
		case took = <-returned:
		default:
			took = time.Since(start)
		}
	})
	return took, errors.Join(append(errs, blocked)...)
}

// audit finds the losses that Start only logs.
func audit(q *process.Queue) error {
	if !q.ShutdownBegun() {
		q.BeginShutdown(budget.PlanToLeave(time.Now(), context.Canceled))
		_ = q.Close() // only to end its goroutines
		return fmt.Errorf("queue %q is never flushed: call its OnShutdown from the state's", q.Name)
	}
	if n := q.Counts(); n.Rejected+n.Refused > 0 {
		return fmt.Errorf("queue %q: %d message(s) rejected and %d refused", q.Name, n.Rejected, n.Refused)
	}
	return nil
}

// bubble is synctest.Test with an error in place of its panic at a deadlock.
func bubble(t *testing.T, f func(*testing.T)) (err error) {
	defer func() {
		if value := recover(); value != nil {
			if !strings.HasPrefix(fmt.Sprint(value), "deadlock:") {
				panic(value)
			}
			err = errBlocked
		}
	}()
	synctest.Test(t, f)
	return nil
}
