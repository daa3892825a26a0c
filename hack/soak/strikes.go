package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

// scene is what a fault strikes. The receiver is down when the strike begins.
type scene struct {
	*cluster
	receiver        *receiver
	load            *load
	leader, standby *corev1.Pod
}

func (s scene) killLeader(ctx context.Context) error {
	process, err := podProcess(s.leader.Name)
	if err != nil {
		return err
	}
	if err := process.Kill(); err != nil {
		return err
	}
	return s.awaitExit(ctx, s.leader, killed)
}

func (s scene) exhaustStandby(ctx context.Context) error {
	if r, err := s.post(ctx, s.standby, "/exhaust-memory"); r.pod != "" {
		return fmt.Errorf("the memory limit was not enforced: %w", err)
	}
	return s.awaitExit(ctx, s.standby, killed)
}

// failRunnable leaves the receiver down, so the alert has to go through the store.
func (s scene) failRunnable(ctx context.Context) error {
	if err := s.expectAlert(errRunnable.Error()); err != nil {
		return err
	}
	if _, err := s.post(ctx, s.leader, "/fail"); err != nil {
		return err
	}
	return s.awaitExit(ctx, s.leader, failed)
}

func (s scene) forceDeleteLeader(ctx context.Context) error {
	if err := s.kube.CoreV1().Pods(namespace).Delete(ctx, s.leader.Name, *metav1.NewDeleteOptions(0)); err != nil {
		return err
	}
	return await(ctx, "the deleted Pod's process to end", func() error {
		if _, err := podProcess(s.leader.Name); err == nil {
			return errors.New("it still runs")
		}
		return nil
	})
}

// pauseAPIServer brings the receiver back before the leader loses its lease. With
// neither the receiver nor the store, the alert would have nowhere to go.
func (s scene) pauseAPIServer(ctx context.Context) error {
	const (
		pause  = 14 * time.Second
		outage = 5 * time.Second
	)
	process, err := apiServerProcess()
	if err := errors.Join(err, s.expectAlert("leader election lost")); err != nil {
		return err
	}
	defer time.AfterFunc(outage, func() { s.receiver.set(up) }).Stop()
	if err := errors.Join(process.Signal(syscall.SIGSTOP), sleep.For(ctx, pause), process.Signal(syscall.SIGCONT)); err != nil {
		return err
	}
	return s.awaitExit(ctx, s.leader, failed)
}

func (s scene) replaceAll(ctx context.Context) error {
	old, err := s.restart(ctx)
	if err != nil {
		return err
	}
	return s.awaitGone(ctx, old)
}

// refuseSome replaces the Pods while the receiver is picky. The other messages must
// arrive while the refusals still stand, and the refused ones afterwards.
func (s scene) refuseSome(ctx context.Context) error {
	began := time.Now()
	s.receiver.set(picky)
	if err := s.replaceAll(ctx); err != nil {
		return err
	}
	s.receiver.set(stubborn)
	refusals := s.receiver.refusals()
	others := slices.DeleteFunc(s.load.acceptedSince(began), func(m message) bool { return slices.Contains(refusals, m.name) })
	return await(ctx, "the other messages to get past the refused ones", func() error {
		for _, m := range others {
			if m.kind == event {
				continue
			}
			a := s.receiver.arrival(m.name)
			if a.count == 0 {
				return fmt.Errorf("%s is missing", m.name)
			}
			s.load.noteHoldUp(a.first.Sub(m.answered))
		}
		return nil
	})
}

// expectAlert notes that the leader's present process owes an alert with this cause.
func (s scene) expectAlert(cause string) error {
	logs, _ := fs.Glob(os.DirFS(s.podLogs), s.leader.Name+"_*"+logSuffix) // the pattern is valid
	if len(logs) == 0 {
		return fmt.Errorf("%s has no log", s.leader.Name)
	}
	process := strings.TrimSuffix(slices.Max(logs), logSuffix)
	s.load.accept(message{name: alertPrefix + process, kind: alert, says: cause, pod: s.leader.Name, answered: time.Now()})
	return nil
}

// post calls one Pod, past the Service.
func (c *cluster) post(ctx context.Context, pod *corev1.Pod, path string) (route, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client := newHTTPClient(c.tls, false)
	defer client.transport.CloseIdleConnections()
	return client.post(ctx, pod.Status.PodIP, path, "")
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
