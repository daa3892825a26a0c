package manager

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/internal/podspec"
	"github.com/lastcall-k8s/lastcall/internal/setting"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

const podReadTimeout = 2 * time.Second

// podBackoff outlasts a role binding that is applied just after the Deployment.
var podBackoff = wait.Backoff{Duration: time.Second, Factor: 2, Jitter: 0.2, Steps: 7}

// ownPod reads the grace period from the process's own Pod. All its calls run
// beside the start and the shutdown, which never wait for them.
type ownPod struct {
	pods      corev1client.PodInterface
	name      string
	container string // empty if not known
	window    *window.Window
	seen      atomic.Pointer[corev1.Pod] // at start
}

// findOwnPod returns nil if the process does not seem to be in a Pod.
func findOwnPod(cfg *rest.Config, w *window.Window) (*ownPod, error) {
	name, namespace := setting.Env("POD_NAME"), setting.Env("POD_NAMESPACE")
	if name == "" && setting.InCluster() {
		name, _ = os.Hostname()
	}
	if namespace == "" && setting.InCluster() {
		namespace, _ = setting.ServiceAccountNamespace()
	}
	if name == "" || namespace == "" {
		if name != "" {
			w.Log().Info("Cannot read the grace period from the Pod", "cause", "POD_NAMESPACE is not set")
		}
		return nil, nil
	}
	client, err := corev1client.NewForConfig(cfg)
	if err != nil {
		return nil, fmt.Errorf("making a client for the Pod: %w", err)
	}
	return &ownPod{pods: client.Pods(namespace), name: name, container: setting.Env("CONTAINER_NAME"), window: w}, nil
}

// follow reads the Pod now and at the signal. It calls firstTry once the limits
// at start are as well known as they will soon be.
func (p *ownPod) follow(firstTry func()) {
	go p.readAtStart(firstTry)
	context.AfterFunc(p.window.Work(), p.readAtSignal)
}

func (p *ownPod) readAtStart(firstTry func()) {
	log, failed := p.window.Log().WithValues("pod", p.name), false
	_ = wait.ExponentialBackoffWithContext(p.window.Work(), podBackoff, func(work context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(work, podReadTimeout)
		defer cancel()
		pod, err := p.pods.Get(ctx, p.name, metav1.GetOptions{})
		switch {
		case work.Err() != nil:
			return true, nil
		case err != nil && !failed:
			failed = true
			log.Info("Cannot read the grace period from the Pod", "cause", err.Error(),
				"hint", "allow get on pods in this namespace, or set "+window.GracePeriodVar)
		case err == nil:
			p.seen.Store(pod)
			p.revise(func(b *window.Budget) { p.applySpec(b, pod) })
			if failed {
				log.Info("Read the Pod after all", "ceiling", p.window.Limits().Ceiling.String())
			} else if p.container != "" && len(p.candidates(pod)) != 1 {
				log.Info("CONTAINER_NAME is not in the Pod; assuming the longest preStop sleep", "container", p.container)
			}
		}
		firstTry()
		return err == nil, nil
	})
}

func (p *ownPod) readAtSignal() {
	pod, err := p.pods.Get(p.window.Live(), p.name, metav1.GetOptions{})
	seen, before := p.seen.Load(), p.window.Limits()
	switch {
	case seen != nil && (apierrors.IsNotFound(err) || err == nil && pod.UID != seen.UID):
		p.revise(func(b *window.Budget) { b.Deletion = podspec.KubeletFloor }) // a forced deletion
	case err == nil:
		if seen == nil {
			p.revise(func(b *window.Budget) { p.applySpec(b, pod) })
		}
		if pod.DeletionTimestamp != nil {
			left := timeLeft(pod, p.window.OpenedAt())
			p.revise(func(b *window.Budget) { b.Deletion = left })
		}
	}
	if after := p.window.Limits(); after.Ceiling < before.Ceiling {
		p.window.Log().Info("The Pod leaves less time", "timeLeft", after.Grace.String(), "ceiling", after.Ceiling.String())
	}
}

func (p *ownPod) revise(change func(*window.Budget)) {
	p.window.Revise(change)
	ceilingGauge.Set(p.window.Limits().Ceiling.Seconds())
}

// timeLeft returns the time from the signal to SIGKILL in a Pod being deleted.
func timeLeft(pod *corev1.Pod, signal time.Time) time.Duration {
	left := pod.DeletionTimestamp.Sub(signal).Truncate(time.Millisecond)
	if grace := pod.DeletionGracePeriodSeconds; grace != nil {
		left = min(left, podspec.Seconds(*grace)) // our clock may be behind the API server's
	}
	return max(left, podspec.KubeletFloor)
}

// applySpec errs on the safe side where several containers could be ours: the
// longest sleep for the ceiling, the shortest for the drain delay.
func (p *ownPod) applySpec(b *window.Budget, pod *corev1.Pod) {
	var sleeps []time.Duration
	for _, c := range p.candidates(pod) {
		sleeps = append(sleeps, podspec.PreStopSleep(&c))
	}
	if len(sleeps) > 0 {
		b.Pod = max(podspec.GracePeriod(&pod.Spec)-slices.Max(sleeps), podspec.KubeletFloor)
		b.PreStop = slices.Min(sleeps)
	}
}

// candidates returns the containers that this process may be in.
func (p *ownPod) candidates(pod *corev1.Pod) []corev1.Container {
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if c.Name == p.container {
			return []corev1.Container{c}
		}
	}
	return pod.Spec.Containers
}

// messagePath returns the container's terminationMessagePath, if it is known.
func (p *ownPod) messagePath() string {
	if p == nil || p.seen.Load() == nil {
		return ""
	}
	var paths []string
	for _, c := range p.candidates(p.seen.Load()) {
		paths = append(paths, c.TerminationMessagePath)
	}
	if paths = slices.Compact(paths); len(paths) != 1 {
		return ""
	}
	return paths[0]
}

// containers returns how many containers share the Pod's room for termination
// messages, or 0 if that is not known.
func (p *ownPod) containers() int {
	if p == nil || p.seen.Load() == nil {
		return 0
	}
	spec := &p.seen.Load().Spec
	return len(spec.Containers) + len(spec.InitContainers) + len(spec.EphemeralContainers)
}
