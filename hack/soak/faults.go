package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// A fault is one thing that goes wrong. strike returns once it has taken effect.
type fault struct {
	name string
	// cause says why calls can fail, whatever lastcall does.
	cause  string
	strike func(c *cluster, ctx context.Context, leader, standby *corev1.Pod) error
}

// faults are taken in turn. In this order a container seldom dies twice, after
// which the kubelet would wait before it starts it again.
var faults = []fault{
	{"OOM kill of the standby", "the Service still sends calls to the dead process", (*cluster).exhaustStandby},
	{"SIGKILL of the leader", "the Service still sends calls to the dead process", (*cluster).killLeader},
	{"receiver down through a restart", "", (*cluster).replaceAll},
	{"API server paused", "admissions and the store need it, and the leader exits", (*cluster).pauseAPIServer},
	{"forced deletion of the leader", "the Pod gets 2 s, which is less than its drain delay", (*cluster).forceDeleteLeader},
}

const (
	// backlogTime is how long the receiver is down before each fault. The Pods
	// then hold messages that are confirmed and not yet delivered.
	backlogTime = 2 * time.Second
	// pauseTime is long enough for the leader to lose its lease.
	pauseTime = 14 * time.Second
)

// faultPhase strikes the operator, and lets it recover each time. Calls may
// fail, but no message that Sync confirmed may be lost.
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

	t := s.table.section("Faults")
	t.atLeast("Faults", done, s.faults)
	for i, f := range faults[:min(s.faults, len(faults))] {
		if title := "Calls failed, " + f.name; f.cause == "" {
			t.none(title, during[i].failed, during[i].calls)
		} else {
			t.note(title, share(during[i].failed, during[i].calls), f.cause)
		}
	}
	return errors.Join(err, s.judgeMessages(ctx, t, l, confirmed), s.judgeLeaders(t, l))
}

func (s *soak) suffer(ctx context.Context, l *load, f fault) error {
	s.receiver.setDown(true)
	defer s.receiver.setDown(false)
	if err := sleep.For(ctx, backlogTime); err != nil {
		return context.Cause(ctx)
	}
	var leader, standby *corev1.Pod
	if err := await(ctx, "a leader", func() (err error) {
		leader, standby, err = s.cluster.roles()
		return err
	}); err != nil {
		return err
	}
	l.journal.Info("Fault begins", "fault", f.name, "leader", leader.Name, "standby", standby.Name)
	if err := f.strike(s.cluster, ctx, leader, standby); err != nil {
		return err
	}
	s.receiver.setDown(false)
	// The first wait for calm also outlasts the last sign of life of a dead leader.
	if err := l.awaitCalm(ctx); err != nil {
		return err
	}
	if err := s.cluster.awaitHealthy(ctx, nil); err != nil {
		return err
	}
	return l.awaitCalm(ctx)
}

func (c *cluster) killLeader(ctx context.Context, leader, _ *corev1.Pod) error {
	process, err := podProcess(leader.Name)
	if err != nil {
		return err
	}
	if err := process.Kill(); err != nil {
		return err
	}
	return c.awaitExit(ctx, leader, killed)
}

func (c *cluster) exhaustStandby(ctx context.Context, _, standby *corev1.Pod) error {
	callCtx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if r, err := newHTTPClient(c.tls, false).post(callCtx, standby.Status.PodIP, "/exhaust-memory", ""); r.pod != "" {
		return fmt.Errorf("the memory limit was not enforced: %w", err)
	}
	return c.awaitExit(ctx, standby, killed)
}

func (c *cluster) forceDeleteLeader(ctx context.Context, leader, _ *corev1.Pod) error {
	if err := c.kube.CoreV1().Pods(namespace).Delete(ctx, leader.Name, *metav1.NewDeleteOptions(0)); err != nil {
		return err
	}
	return await(ctx, "the deleted Pod's process to end", func() error {
		if _, err := podProcess(leader.Name); err == nil {
			return errors.New("it still runs")
		}
		return nil
	})
}

func (c *cluster) pauseAPIServer(ctx context.Context, leader, _ *corev1.Pod) error {
	process, err := apiServerProcess()
	if err != nil {
		return err
	}
	if err := errors.Join(process.Signal(syscall.SIGSTOP), sleep.For(ctx, pauseTime), process.Signal(syscall.SIGCONT)); err != nil {
		return err
	}
	return c.awaitExit(ctx, leader, failed)
}

func (c *cluster) replaceAll(ctx context.Context, _, _ *corev1.Pod) error {
	old, err := c.restart(ctx)
	if err != nil {
		return err
	}
	return c.awaitGone(ctx, old)
}

// The exit codes that the faults cause.
const (
	failed = 1
	killed = 128 + int32(syscall.SIGKILL)
)

// awaitExit waits until the kubelet says that the container, which was running
// in this state of the Pod, has ended with the code.
func (c *cluster) awaitExit(ctx context.Context, pod *corev1.Pod, code int32) error {
	container := seenPod{Pod: pod}.container().ContainerID
	return await(ctx, fmt.Sprintf("%s to exit with %d", pod.Name, code), func() error {
		now := c.pods.get(pod.Name)
		if end := now.lastEnd(); end == nil || end.ContainerID != container || end.ExitCode != code {
			return fmt.Errorf("it is %s", now)
		}
		return nil
	})
}
