package window_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

func TestLimits(t *testing.T) {
	type b = window.Budget
	limits := func(grace time.Duration, source string, ceiling, delay time.Duration) window.Limits {
		return window.Limits{Grace: grace, Source: source, Ceiling: ceiling, DrainDelay: delay}
	}
	for _, c := range []struct {
		budget b
		want   window.Limits
	}{
		{b{}, limits(10*s, "default", 9*s, 0)},
		{b{InCluster: true}, limits(10*s, "default", 9*s, 4500*ms)},
		{b{Pod: 30 * s, InCluster: true}, limits(30*s, "pod", 29*s, 5*s)},
		{b{Pod: 26 * s, PreStop: 4 * s, InCluster: true}, limits(26*s, "pod", 25*s, s)},
		{b{Pod: 20 * s, PreStop: 10 * s, InCluster: true}, limits(20*s, "pod", 19*s, 0)},
		{b{Option: 60 * s, Variable: 20 * s, Pod: 30 * s}, limits(20*s, window.GracePeriodVar, 19*s, 0)},
		{b{Option: 2 * s, Variable: 20 * s}, limits(2*s, "option", 1500*ms, 0)},
		{b{Pod: 30 * s, Deletion: 3 * s, DrainDelay: new(5 * s)}, limits(3*s, "pod deletion", 2250*ms, 1125*ms)},
		{b{Deletion: 30 * s}, limits(10*s, "default", 9*s, 0)},
		{b{Timeout: 4 * s}, limits(4*s, "GracefulShutdownTimeout", 4*s, 0)},
		{b{Timeout: 25 * s, InCluster: true}, limits(25*s, "GracefulShutdownTimeout", 25*s, 5*s)},
		{b{Timeout: 25 * s, Pod: 10 * s}, limits(10*s, "pod", 9*s, 0)},
		{b{Timeout: 25 * s, Variable: 60 * s}, limits(60*s, window.GracePeriodVar, 25*s, 0)},
		{b{Timeout: 25 * s, Deletion: 20 * s}, limits(20*s, "pod deletion", 19*s, 0)},
		{b{Pod: 30 * s, Lease: 3 * s}, limits(30*s, "pod", 3*s, 0)},
		{b{Timeout: -1, DrainDelay: new(0 * s), InCluster: true}, limits(10*s, "default", 9*s, 0)},
	} {
		if got := c.budget.Limits(); got != c.want {
			t.Errorf("%+v: got %+v, want %+v", c.budget, got, c.want)
		}
	}
}

func TestBadVariablesAreAllNamed(t *testing.T) {
	t.Setenv(window.GracePeriodVar, "0")
	t.Setenv(window.DrainDelayVar, "-1")
	_, err := window.BudgetFromEnv()
	if err == nil || !strings.Contains(err.Error(), window.GracePeriodVar) || !strings.Contains(err.Error(), window.DrainDelayVar) {
		t.Errorf("got %v", err)
	}
}
