package budget_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
)

const (
	s  = time.Second
	ms = time.Millisecond
)

func TestLimits(t *testing.T) {
	type b = budget.Budget
	type limits struct {
		grace          time.Duration
		source         string
		ceiling, delay time.Duration
	}
	behindDrain := [budget.Turns]int{budget.Drain: 1}
	for _, c := range []struct {
		budget b
		want   limits
	}{
		{b{}, limits{10 * s, "default", 9 * s, 0}},
		{b{InCluster: true}, limits{10 * s, "default", 9 * s, 4500 * ms}},
		{b{Pod: 30 * s, InCluster: true}, limits{30 * s, "pod", 29 * s, 5 * s}},
		{b{Pod: 26 * s, PreStop: 4 * s, InCluster: true}, limits{26 * s, "pod", 25 * s, s}},
		{b{Pod: 20 * s, PreStop: 10 * s, InCluster: true}, limits{20 * s, "pod", 19 * s, 0}},
		{b{Option: 60 * s, Variable: 20 * s, Pod: 30 * s}, limits{20 * s, budget.GracePeriodVar, 19 * s, 0}},
		{b{Option: 2 * s, Variable: 20 * s}, limits{2 * s, "option", 1500 * ms, 0}},
		{b{Pod: 30 * s, Deletion: 3 * s, DrainDelay: new(5 * s)}, limits{3 * s, "pod deletion", 2250 * ms, 1125 * ms}},
		{b{Deletion: 30 * s}, limits{10 * s, "default", 9 * s, 0}},
		{b{Timeout: 4 * s}, limits{4 * s, "GracefulShutdownTimeout", 4 * s, 0}},
		{b{Timeout: 25 * s, InCluster: true}, limits{25 * s, "GracefulShutdownTimeout", 25 * s, 5 * s}},
		{b{Timeout: 25 * s, Pod: 10 * s}, limits{10 * s, "pod", 9 * s, 0}},
		{b{Timeout: 25 * s, Variable: 60 * s}, limits{60 * s, budget.GracePeriodVar, 25 * s, 0}},
		{b{Timeout: 25 * s, Deletion: 20 * s}, limits{20 * s, "pod deletion", 19 * s, 0}},
		{b{Pod: 20 * s, DrainDelay: new(14 * s)}, limits{20 * s, "pod", 19 * s, 14 * s}},
		{b{Pod: 20 * s, DrainDelay: new(14 * s), Waiting: behindDrain}, limits{20 * s, "pod", 19 * s, 13200 * ms}},
		{b{Pod: 100 * s, DrainDelay: new(70 * s), Waiting: behindDrain}, limits{100 * s, "pod", 99 * s, 70 * s}},
		{b{Pod: 20 * s, DrainDelay: new(time.Hour)}, limits{20 * s, "pod", 19 * s, 17 * s}},
		{b{Timeout: -1, DrainDelay: new(0 * s), InCluster: true}, limits{10 * s, "default", 9 * s, 0}},
	} {
		l := c.budget.Limits()
		if got := (limits{l.Grace, l.Source, l.Ceiling, l.DrainDelay}); got != c.want {
			t.Errorf("%+v: got %+v, want %+v", c.budget, got, c.want)
		}
	}
}

func TestATurnIsCutEarlyOnlyForWhatWaits(t *testing.T) {
	type cuts = [budget.Turns]time.Duration
	for _, c := range []struct {
		grace  time.Duration
		behind budget.Turn
		want   cuts
	}{
		{11 * s, budget.Last, cuts{10 * s, 10 * s, 10 * s, 10 * s}},
		{11 * s, budget.Drain, cuts{8 * s, 10 * s, 10 * s, 10 * s}},
		{11 * s, budget.Backends, cuts{8 * s, 8500 * ms, 10 * s, 10 * s}},
		{11 * s, budget.Hooks, cuts{8 * s, 8500 * ms, 9 * s, 10 * s}},
		{101 * s, budget.Hooks, cuts{95 * s, 96250 * ms, 97500 * ms, 100 * s}},
	} {
		b := budget.Budget{Option: c.grace}
		if c.behind != budget.Last {
			b.Waiting[c.behind] = 1
		}
		if got := b.Limits().Cut; got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestBadVariablesAreAllNamed(t *testing.T) {
	t.Setenv(budget.GracePeriodVar, "0")
	t.Setenv(budget.DrainDelayVar, "-1")
	_, err := budget.FromEnv()
	if err == nil || !strings.Contains(err.Error(), budget.GracePeriodVar) || !strings.Contains(err.Error(), budget.DrainDelayVar) {
		t.Errorf("got %v", err)
	}
}
