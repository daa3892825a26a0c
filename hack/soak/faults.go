package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// A fault is one thing that goes wrong. strike returns once it has taken effect.
type fault struct {
	name string
	// cause says why calls can fail, whatever lastcall does.
	cause  string
	strike func(scene, context.Context) error
}

// faults are taken in turn. In this order a container seldom dies twice, after
// which the kubelet would wait before it starts it again.
var faults = []fault{
	{"OOM kill of the standby", "the Service still sends calls to the dead process", scene.exhaustStandby},
	{"SIGKILL of the leader", "the Service still sends calls to the dead process", scene.killLeader},
	{"receiver down through a restart", "", scene.replaceAll},
	{"a runnable of the leader fails", "the Service learns of the stop only from the probe", scene.failRunnable},
	{"receiver refuses 1 in 100 through a restart", "", scene.refuseSome},
	{"API server paused", "admissions and the store need it, and the leader exits", scene.pauseAPIServer},
	{"forced deletion of the leader", "the Pod gets 2 s, which is less than its drain delay", scene.forceDeleteLeader},
}

// backlogTime is how long the receiver is down before each fault. The Pods
// then hold messages that are confirmed and not yet delivered.
const backlogTime = 2 * time.Second

// faultPhase strikes the operator, and lets it recover each time. Calls may
// fail, but no message that Sync confirmed may be lost, no message that the
// receiver refused, and no alert about a failure.
func (s *soak) faultPhase(ctx context.Context) error {
	l, err := s.startLoad(ctx, "faults", s.journal)
	if err != nil {
		return err
	}
	during := make([]count, len(faults))
	done := 0
	for ; done < s.faults; done++ {
		i, before := done%len(faults), l.total()
		err = s.suffer(ctx, l, faults[i])
		after := l.total()
		during[i].calls += after.calls - before.calls
		during[i].failed += after.failed - before.failed
		if err != nil {
			err = fmt.Errorf("%s: %w", faults[i].name, err)
			break
		}
		s.progress(l, faults[i].name, done+1, s.faults)
	}
	l.stop()
	for _, name := range s.receiver.refusals() {
		l.accept(message{name: name, kind: refused})
	}

	t := s.table.section("Faults")
	t.atLeast("Faults", done, s.faults)
	for i, f := range faults[:min(s.faults, len(faults))] {
		if title := "Calls failed, " + f.name; f.cause == "" {
			t.none(title, during[i].failed, during[i].calls)
		} else {
			t.note(title, share(during[i].failed, during[i].calls), f.cause)
		}
	}
	if l.longestHoldUp > 0 {
		t.note("Longest wait of a message among refused ones", l.longestHoldUp.Round(time.Millisecond).String(), "")
	}
	return errors.Join(err, s.judgeMessages(ctx, t, l, confirmed, refused, alert), s.judgeLeaders(t, l))
}

func (s *soak) suffer(ctx context.Context, l *load, f fault) error {
	s.receiver.set(down)
	defer s.receiver.set(up)
	if err := sleep.For(ctx, backlogTime); err != nil {
		return context.Cause(ctx)
	}
	at := scene{cluster: s.cluster, receiver: s.receiver, load: l}
	if err := await(ctx, "a leader", func() (err error) {
		at.leader, at.standby, err = s.cluster.roles()
		return err
	}); err != nil {
		return err
	}
	l.journal.Info("Fault begins", "fault", f.name, "leader", at.leader.Name, "standby", at.standby.Name)
	if err := f.strike(at, ctx); err != nil {
		return err
	}
	s.receiver.set(up)
	// The first wait for calm also outlasts the last sign of life of a dead leader.
	if err := l.awaitCalm(ctx); err != nil {
		return err
	}
	if err := s.cluster.awaitHealthy(ctx, nil); err != nil {
		return err
	}
	return l.awaitCalm(ctx)
}
