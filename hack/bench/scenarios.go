package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

func overlap(l *lab) error {
	const work = 2 * time.Second
	s := spec{Request: work, Marked: true, Hooks: 1, Hook: work}
	steady, err := l.measure(everyone, s, func(p *process) error { return l.stopUnderTraffic(p, true) })
	if err != nil {
		return err
	}
	quiet, err := l.measure(everyone, s, func(p *process) error { return l.stopUnderTraffic(p, false) })
	if err != nil {
		return err
	}
	exit := func(p *process) float64 { return p.last(exited) / work.Seconds() }
	l.add("Exit over the longer of drain and cleanup, steady traffic", "%.3f", steady.each(median, exit), atMost(1.01))
	l.add("The same with no new traffic", "%.3f", quiet.each(median, exit), nil)
	l.add("Messages lost, steady traffic", "%.0f", steady.each(sum, func(p *process) float64 {
		return p.count(requestBegan) - p.count(delivered)
	}), atMost(0))

	if l.picture == "" {
		return nil
	}
	typical := func(s subject) *process {
		runs := slices.SortedFunc(slices.Values(steady[s]), func(a, b *process) int { return cmp.Compare(exit(a), exit(b)) })
		return runs[len(runs)/2]
	}
	return os.WriteFile(l.picture, drawTimeline(typical(stock), typical(lastcall)), 0o644)
}

func hungHook(l *lab) error {
	s := spec{Hooks: 1, Hook: time.Hour, Grace: 2 * time.Second}
	runs, err := l.measure(everyone, s, func(p *process) error {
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
		l.add("Exit after the ceiling with a hung hook, ms", "%.1f", runs.each(median, func(p *process) float64 {
			return 1000 * (p.last(exited) - p.ceiling().Seconds())
		}), atMost(20))
	}
	return err
}

func manyHooks(l *lab) error {
	for _, each := range []time.Duration{0, time.Millisecond} {
		runs, err := l.measure(everyone, spec{Hooks: 1000, Hook: each}, (*process).stop)
		if err != nil {
			return err
		}
		l.add(fmt.Sprintf("Signal to the last start of 1,000 hooks of %d ms, ms", each.Milliseconds()), "%.1f",
			runs.each(median, func(p *process) float64 { return 1000 * p.last(hooksBegan) }), atMost(5))
	}
	return nil
}

func lostEvents(l *lab) error {
	const recorded = 200
	runs, err := l.measure(managers, spec{Events: recorded}, func(p *process) error {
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
		l.add(fmt.Sprintf("Events lost, of %d", recorded*l.runs), "%.0f",
			runs.each(sum, func(p *process) float64 { return recorded - p.count(eventStored) }), atMost(0))
	}
	return err
}

func brokenRequests(l *lab) error {
	const connections = 320
	runs, err := l.measure(everyone, spec{Request: time.Millisecond, DrainDelay: 500 * time.Millisecond},
		func(p *process) error { return l.stopUnderKeptConnections(p, connections) })
	if err == nil {
		l.add(fmt.Sprintf("Requests broken, on %d kept-alive connections", connections*l.runs), "%.0f",
			runs.each(sum, func(p *process) float64 { return p.count(requestBroke) }), atMost(0))
	}
	return err
}

func handOver(l *lab) error {
	var taken [2]figures
	for i, flush := range []time.Duration{0, 3 * time.Second} {
		runs, err := l.measure(managers, spec{Leader: true, Hooks: 1, Hook: flush}, l.stopBeforeAStandby)
		if err != nil {
			return err
		}
		l.add(fmt.Sprintf("Signal to the lease's release, flush of %s, ms", flush), "%.1f",
			runs.each(median, func(p *process) float64 { return 1000 * p.last(leaseReleased) }), nil)
		taken[i] = runs.each(median, func(p *process) float64 { return p.last(leaseTaken) })
	}
	ratios := figures{}
	for _, s := range managers {
		ratios[s] = taken[1][s] / taken[0][s]
	}
	l.add("Leader hand-over with a 3 s flush, over that with none", "%.2f", ratios, atMost(1.1))
	return nil
}

// stopBeforeAStandby has client-go's elector, with controller-runtime's default
// timings, take the lease over. Its next attempt falls half a retry period after
// the signal. Left to chance, that wait would swamp the difference being measured.
func (l *lab) stopBeforeAStandby(p *process) error {
	const retryPeriod = 2 * time.Second
	var observers sync.WaitGroup
	defer observers.Wait()
	ctx, cancel := context.WithTimeout(l.ctx, 30*time.Second)
	defer cancel()

	leases := l.client.CoordinationV1().Leases(p.Name)
	held, err := leases.Get(ctx, p.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	changes, err := leases.Watch(ctx, metav1.ListOptions{ResourceVersion: held.ResourceVersion})
	if err != nil {
		return err
	}
	observers.Go(func() {
		defer changes.Stop()
		for change := range changes.ResultChan() {
			if lease, ok := change.Object.(*coordinationv1.Lease); ok && *cmp.Or(lease.Spec.HolderIdentity, new("")) == "" {
				p.mark(leaseReleased, time.Now())
				return
			}
		}
	})

	standby, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: p.Name, Name: p.Name},
			Client:     l.client.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: "standby"},
		},
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) {
				p.mark(leaseTaken, time.Now())
				cancel()
			},
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	observers.Go(func() {
		time.Sleep(retryPeriod / 2)
		standby.Run(ctx)
	})
	if err := p.stop(); err != nil {
		return err
	}
	if <-ctx.Done(); p.count(leaseTaken) == 0 {
		return errors.New("the standby never got the lease")
	}
	return nil
}
