package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A pair is two replicas that share a lease.
type pair struct{ leader, standby *process }

// handOver measures from a leader's SIGTERM to the first reconcile of its standby.
// It starts all pairs first, and then stops one leader after another. Each standby
// has then run for many seconds, and is at a chance point between two of its polls.
func handOver(l *lab) error {
	// A stock standby's wait is spread over several seconds, so its median needs many runs.
	const runs = 21
	if err := l.open(); err != nil {
		return err
	}
	var specs []spec
	for round := range l.times(runs) {
		if round < l.times(peerRuns) {
			specs = append(specs, spec{Subject: stock})
		}
		if round < l.times(runs/3) {
			specs = append(specs, spec{Subject: lastcall}, spec{Subject: carefulStock})
		}
		specs = append(specs, spec{Subject: lastcall, Warmup: true}, spec{Subject: carefulStock, Warmup: true})
	}
	pairs := make([]pair, len(specs))
	defer func() {
		for _, p := range pairs {
			p.kill()
		}
	}()
	var starts errgroup.Group
	starts.SetLimit(4)
	for i, s := range specs {
		starts.Go(func() error { return l.startPair(s, &pairs[i]) })
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	time.Sleep(5 * time.Second) // longer than any wait between two polls

	var stops errgroup.Group
	byWarmup := map[bool]results{true: {}, false: {}}
	for _, p := range pairs {
		stops.Go(p.handOver)
		runs := byWarmup[p.leader.Warmup]
		runs[p.leader.Subject] = append(runs[p.leader.Subject], p.leader)
		time.Sleep(200 * time.Millisecond)
	}
	if err := stops.Wait(); err != nil {
		return err
	}

	took := func(p *process) float64 { return 1000 * p.last(succeeded) }
	warm := byWarmup[true].each(median, took)
	l.add("Time from SIGTERM to the next leader's first reconcile, ms", "%.0f", warm, atMost(100))
	l.add("The same, times faster than the careful peer", "%.1f", figures{lastcall: warm[carefulStock] / warm[lastcall]}, atLeast(20))
	l.add("The same time without EnableWarmup, ms", "%.0f", byWarmup[false].each(median, took), nil)
	return nil
}

// startPair fills in p as far as it gets, so that the caller can end the processes.
func (l *lab) startPair(s spec, p *pair) (err error) {
	s.Leader = true
	if p.leader, err = l.start(s); err != nil {
		return err
	}
	s.Name = p.leader.Name
	work := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "work"}}
	_, err = l.client.CoreV1().ConfigMaps(s.Name).Create(l.ctx, work, metav1.CreateOptions{})
	if err == nil {
		err = p.leader.await(reconciled, 1)
	}
	if err == nil {
		p.standby, err = l.start(s)
	}
	if err == nil {
		err = p.standby.await(ready, 1)
	}
	return p.explain(err)
}

func (p pair) handOver() error {
	if p.standby.count(reconciled) > 0 {
		return p.explain(errors.New("the standby reconciled before the signal"))
	}
	if err := cmp.Or(p.leader.stop(), p.standby.await(reconciled, 1)); err != nil {
		return p.explain(err)
	}
	p.leader.mark(succeeded, p.standby.first(reconciled))
	p.kill()
	return nil
}

// explain ends the pair, and adds its logs to an error.
func (p pair) explain(err error) error {
	if err == nil {
		return nil
	}
	p.kill()
	err = fmt.Errorf("%s: %w\nthe leader:\n%s", p.leader.Subject, err, &p.leader.stderr)
	if p.standby != nil {
		err = fmt.Errorf("%w\nthe standby:\n%s", err, &p.standby.stderr)
	}
	return err
}

func (p pair) kill() {
	for _, replica := range []*process{p.leader, p.standby} {
		if replica != nil {
			replica.kill()
		}
	}
}
