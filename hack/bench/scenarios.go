package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func overlap(l *lab) error {
	const work = 2 * time.Second
	s := spec{Request: work, Marked: true, Hooks: 1, Hook: work}
	steady, err := l.measure(everyone, 7, s, func(p *process) error { return l.stopUnderTraffic(p, true) })
	if err != nil {
		return err
	}
	quiet, err := l.measure([]subject{lastcall, stock}, peerRuns, s, func(p *process) error { return l.stopUnderTraffic(p, false) })
	if err != nil {
		return err
	}
	exit := func(p *process) float64 { return p.last(exited) }
	l.add("Time to exit with a 2 s drain and a 2 s cleanup, s", "%.3f", steady.each(median, exit), atMost(2.02))
	l.add("The same with no new traffic", "%.3f", quiet.each(median, exit), nil)
	l.add("Messages lost in a stop", "%.1f", steady.each(mean, func(p *process) float64 {
		return p.count(requestBegan) - p.count(delivered)
	}), atMost(0))

	if l.picture == "" {
		return nil
	}
	typical := func(s subject) *process {
		runs := slices.SortedFunc(slices.Values(steady[s]), func(a, b *process) int { return cmp.Compare(exit(a), exit(b)) })
		return runs[len(runs)/2]
	}
	return os.WriteFile(l.picture, drawTimeline(typical(stock), typical(carefulStock), typical(lastcall)), 0o644)
}

func hungHook(l *lab) error {
	s := spec{Hooks: 1, Hook: time.Hour, Grace: 2 * time.Second}
	runs, err := l.measure(everyone, 9, s, func(p *process) error {
		err := p.stop()
		exit, failed := errors.AsType[*exec.ExitError](err)
		switch {
		case p.count(hooksBegan) == 0 || err == nil:
			return errors.Join(errors.New("the hook did not hang"), err)
		case failed && exit.ExitCode() == 1, errors.Is(err, errOverstayed):
			return nil
		}
		return err
	})
	if err == nil {
		l.add("Time from the ceiling to the exit with a hung hook, ms", "%.1f", runs.each(median, func(p *process) float64 {
			return 1000 * (p.last(exited) - p.ceiling().Seconds())
		}), atMost(20))
	}
	return err
}

func manyHooks(l *lab) error {
	for _, each := range []time.Duration{0, time.Millisecond} {
		runs, err := l.measure(everyone, 21, spec{Hooks: 1000, Hook: each}, (*process).stop)
		if err != nil {
			return err
		}
		l.add(fmt.Sprintf("Time until 1,000 hooks of %d ms have started, ms", each.Milliseconds()), "%.1f",
			runs.each(median, func(p *process) float64 { return 1000 * p.last(hooksBegan) }), atMost(5))
	}
	return nil
}

func lostEvents(l *lab) error {
	const recorded = 200
	runs, err := l.measure(managers, 5, spec{Events: recorded}, func(p *process) error {
		if err := p.stop(); err != nil {
			return err
		}
		time.Sleep(500 * time.Millisecond) // for writes that were on their way
		list, err := l.client.EventsV1().Events(p.Name).List(l.ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		pods := map[string]bool{}
		for _, event := range list.Items {
			if !pods[event.Regarding.Name] {
				pods[event.Regarding.Name] = true
				p.mark(eventStored, event.EventTime.Time)
			}
		}
		return nil
	})
	if err == nil {
		l.add(fmt.Sprintf("Events lost in a stop, of %d", recorded), "%.1f",
			runs.each(mean, func(p *process) float64 { return recorded - p.count(eventStored) }), atMost(0))
		l.add("Time to exit in that stop, s", "%.2f", runs.each(median, func(p *process) float64 { return p.last(exited) }), nil)
	}
	return err
}

func brokenRequests(l *lab) error {
	const connections = 320
	runs, err := l.measure(everyone, 5, spec{Request: time.Millisecond, DrainDelay: 500 * time.Millisecond},
		func(p *process) error { return l.stopUnderKeptConnections(p, connections) })
	if err == nil {
		l.add(fmt.Sprintf("Requests broken in a stop, on %d kept-alive connections", connections), "%.1f",
			runs.each(mean, func(p *process) float64 { return p.count(requestBroke) }), atMost(0))
	}
	return err
}
