package manager

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/podspec"
	"github.com/lastcall-k8s/lastcall/internal/report"
	"github.com/lastcall-k8s/lastcall/internal/setting"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

const (
	podReadTimeout = 2 * time.Second
	// podPatience is how long after the signal the Pod read at start is used in
	// place of an answer. It is below the shortest ceiling that a Pod can give.
	podPatience = time.Second
)

// podBackoff outlasts a role binding that is applied just after the Deployment.
var podBackoff = wait.Backoff{Duration: time.Second, Factor: 2, Jitter: 0.2, Steps: 7}

// ownPod reads the process's own Pod, and tells the window how much time that
// leaves. Neither the start nor the shutdown waits for it.
type ownPod struct {
	pods        corev1client.PodInterface
	name        string
	nameIsGuess bool   // POD_NAME is not set, so name is the host name.
	container   string // It is empty if it is not known.
	window      *window.Window
	seen        atomic.Pointer[corev1.Pod] // It comes from the last read that succeeded.
}

// findOwnPod returns nil if the process does not seem to be in a Pod.
func findOwnPod(cfg *rest.Config, w *window.Window) (*ownPod, error) {
	p := &ownPod{name: setting.Env("POD_NAME"), container: setting.Env("CONTAINER_NAME"), window: w}
	if p.name == "" && setting.InCluster() {
		p.name, _ = os.Hostname()
		p.nameIsGuess = true
	}
	namespace := setting.Env("POD_NAMESPACE")
	if namespace == "" && setting.InCluster() {
		namespace, _ = setting.ServiceAccountNamespace()
	}
	if p.name == "" {
		return nil, nil
	}
	if namespace == "" {
		w.Log().Info("Cannot read the grace period from the Pod", "cause", "POD_NAMESPACE is not set")
		return nil, nil
	}
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return replyTimer{next} })
	client, err := corev1client.NewForConfig(cfg)
	if err != nil {
		return nil, fmt.Errorf("making a client for the Pod: %w", err)
	}
	p.pods = client.Pods(namespace)
	return p, nil
}

// follow reads the Pod now and at the signal. It calls firstTry once the limits
// at start are as well known as they will soon be.
func (p *ownPod) follow(signal context.Context, firstTry func()) {
	go func() {
		p.readAtStart(firstTry)
		// A failure may open the window, but only the signal starts the kubelet's clock.
		<-p.window.UntilSignal().Done()
		select {
		case <-signal.Done():
			p.readAtSignal()
		case <-p.window.UntilCeiling().Done():
		}
	}()
}

func (p *ownPod) readAtStart(firstTry func()) {
	log, failed := p.window.Log().WithValues("pod", p.name), false
	_ = wait.ExponentialBackoffWithContext(p.window.UntilSignal(), podBackoff, func(work context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(work, podReadTimeout)
		defer cancel()
		pod, err := p.pods.Get(ctx, p.name, metav1.GetOptions{})
		switch {
		case work.Err() != nil:
			return true, nil
		case err != nil && !failed:
			failed = true
			log.Info("Cannot read the grace period from the Pod", "cause", err.Error(), "hint", p.hint(err))
		case err == nil:
			p.seen.Store(pod)
			p.apply(podspec.Reading{Pod: pod, When: podspec.AtStart})
			if failed {
				log.Info("Read the Pod after all", "ceiling", p.window.Limits().Ceiling.String())
			}
			p.warnAbout(pod)
		}
		firstTry()
		return err == nil, nil
	})
}

// warnAbout logs what in the Pod would spoil a shutdown.
func (p *ownPod) warnAbout(pod *corev1.Pod) {
	log := p.window.Log().WithValues("pod", p.name)
	if p.container != "" && podspec.Container(pod, p.container) == nil {
		log.Info("CONTAINER_NAME is not in the Pod; assuming the container with the least time", "container", p.container)
	}
	if signal := podspec.StopSignal(pod, p.container); signal != "" && signal != corev1.SIGTERM && signal != corev1.SIGINT {
		log.Info("The container's stop signal does not start the shutdown", "stopSignal", string(signal),
			"hint", "set lifecycle.stopSignal to SIGTERM, or end Start's context on this signal")
	}
}

// hint says how to mend a failed read.
func (p *ownPod) hint(err error) string {
	const setName = "set POD_NAME from metadata.name, since the host name is not the Pod's name with hostNetwork or spec.hostname"
	var cure string
	switch missing := apierrors.IsNotFound(err); {
	case missing && p.nameIsGuess:
		cure = setName
	case missing:
		cure = "check POD_NAME and POD_NAMESPACE"
	case !apierrors.IsForbidden(err):
		cure = "check the connection to the API server"
	case p.nameIsGuess:
		cure = "allow get on pods in this namespace, and " + setName
	default:
		cure = "allow get on pods in this namespace"
	}
	return cure + "; or set " + budget.GracePeriodVar
}

// readAtSignal reads the Pod again, since only now does it show how it is being stopped.
func (p *ownPod) readAtSignal() {
	reading := podspec.Reading{When: podspec.AtSignal, Signal: time.Now()}
	seen := p.seen.Load()
	useSeen := func() {
		if seen != nil && p.window.UntilCeiling().Err() == nil {
			p.apply(podspec.Reading{Pod: seen, When: podspec.Stale})
		}
	}
	slow := time.AfterFunc(podPatience, useSeen)
	pod, err := p.pods.Get(context.WithValue(p.window.UntilCeiling(), readingKey{}, &reading), p.name, metav1.GetOptions{})
	slow.Stop()

	switch {
	case seen != nil && (apierrors.IsNotFound(err) || apierrors.IsUnauthorized(err) || err == nil && pod.UID != seen.UID):
		// Only a forced deletion removes a Pod that is still running. The Pod's token
		// is valid only while the Pod exists, so the answer can be 401 as well as 404.
		p.revise(func(b *budget.Budget) { b.Deletion = podspec.KubeletFloor })
	case err != nil:
		useSeen()
	default:
		if seen == nil {
			p.apply(podspec.Reading{Pod: pod, When: podspec.AtStart})
		}
		p.seen.Store(pod) // It may have gained ephemeral containers.
		reading.Pod = pod
		p.apply(reading)
	}
}

// apply revises the budget in two steps, because an open window refuses the
// whole of a change that would lengthen it.
func (p *ownPod) apply(reading podspec.Reading) {
	reading.Container = p.container
	deadline := podspec.TimeLeft(reading)
	p.revise(func(b *budget.Budget) { b.PreStop = deadline.Passed })
	p.revise(func(b *budget.Budget) {
		if reading.When == podspec.AtSignal && reading.Pod.DeletionTimestamp != nil {
			b.Deletion = deadline.Left
		} else {
			b.Pod = deadline.Left
		}
	})
}

func (p *ownPod) revise(change func(*budget.Budget)) {
	before := p.window.Limits()
	p.window.Revise(change)
	after := p.window.Limits()
	ceilingGauge.Set(after.Ceiling.Seconds())
	if after.Ceiling < before.Ceiling && p.window.IsStopping() {
		p.window.Log().Info("The Pod leaves less time", "timeLeft", after.Grace.String(), "ceiling", after.Ceiling.String())
	}
}

// logFile says what the Pod has shown of the container's termination log. p may be nil.
func (p *ownPod) logFile() report.File {
	if p == nil || p.seen.Load() == nil {
		return report.File{}
	}
	pod := p.seen.Load()
	return report.File{
		Path:           podspec.MessagePath(pod, p.container),
		FallbackToLogs: podspec.FallsBackToLogs(pod, p.container),
		Containers:     len(pod.Spec.Containers) + len(pod.Spec.InitContainers) + len(pod.Spec.EphemeralContainers),
	}
}

// readingKey holds the *podspec.Reading that a request is for.
type readingKey struct{}

// replyTimer fills in the times of a reading, since client-go does not return a
// reply's headers.
type replyTimer struct{ next http.RoundTripper }

func (t replyTimer) RoundTrip(req *http.Request) (*http.Response, error) {
	sent := time.Now()
	resp, err := t.next.RoundTrip(req)
	if reading, ok := req.Context().Value(readingKey{}).(*podspec.Reading); ok && err == nil {
		reading.Request, reading.Reply = sent, time.Now()
		reading.Date, _ = http.ParseTime(resp.Header.Get("Date")) // It is zero if there is none.
	}
	return resp, err
}
