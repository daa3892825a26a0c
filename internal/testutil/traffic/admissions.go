// Package traffic gives the watchdog work through an API server, for the demo and
// the end-to-end tests: admissions for its webhook, and kills for its controller.
package traffic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Warning is part of what the webhook says of [Workload].
const Warning = "preStop sleep"

// maxInFlight makes the load give way to a busy API server and catch up later,
// rather than slow down the operator's own calls to it.
const maxInFlight = 16

// Source sends traffic to one namespace.
type Source struct {
	client    kubernetes.Interface
	namespace string
}

// New returns a Source that neither throttles itself nor logs warnings.
func New(cfg *rest.Config, namespace string) (*Source, error) {
	cfg = rest.CopyConfig(cfg)
	cfg.QPS, cfg.WarningHandler = -1, rest.NoWarnings{}
	client, err := kubernetes.NewForConfig(cfg)
	return &Source{client, namespace}, err
}

// Workload returns a Deployment whose preStop sleep leaves it no time to stop.
func Workload() *appsv1.Deployment {
	labels := map[string]string{"app": "sleepy"}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "sleepy"},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{
					TerminationGracePeriodSeconds: new(int64(10)),
					Containers: []corev1.Container{{
						Name: "app", Image: "e2e.test/none",
						Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 9}}},
					}},
				},
			},
		},
	}
}

// Admit creates [Workload] as a dry run, with no retry. The call counts only if
// the warning comes back, so a webhook that fails open, or is not called, fails it.
func (s *Source) Admit(ctx context.Context) error {
	result := s.client.AppsV1().RESTClient().Post().Namespace(s.namespace).Resource("deployments").
		Param("dryRun", metav1.DryRunAll).MaxRetries(0).Timeout(time.Minute).Body(Workload()).Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	if !slices.ContainsFunc(result.Warnings(), func(w utilnet.WarningHeader) bool { return strings.Contains(w.Text, Warning) }) {
		return errors.New("admitted without the webhook's warning")
	}
	return nil
}

// Tally is the account of a steady load.
type Tally struct {
	Calls    int
	Failures []error
	// Duration is how long calls were being started.
	Duration time.Duration
}

// Rate is the calls started in a second.
func (t Tally) Rate() float64 { return float64(t.Calls) / t.Duration.Seconds() }

// Steady starts perSecond numbered calls a second, without waiting for earlier
// ones, until stop is called. stop lets the calls in flight finish, and may be
// called again.
func Steady(perSecond int, call func(n int) error) (stop func() Tally) {
	var (
		mu      sync.Mutex // guards tally.Failures
		tally   Tally
		calls   sync.WaitGroup
		slots   = make(chan struct{}, maxInFlight)
		stopped = make(chan struct{})
		start   = time.Now()
	)
	calls.Go(func() {
		for ; ; tally.Calls++ {
			n := tally.Calls
			time.Sleep(time.Until(start.Add(time.Duration(n) * time.Second / time.Duration(perSecond))))
			slots <- struct{}{}
			select {
			case <-stopped:
				tally.Duration = time.Since(start)
				return
			default:
			}
			calls.Go(func() {
				defer func() { <-slots }()
				if err := call(n); err != nil {
					mu.Lock()
					defer mu.Unlock()
					tally.Failures = append(tally.Failures, fmt.Errorf("%s: %w", time.Now().UTC().Format("15:04:05.000"), err))
				}
			})
		}
	})
	return sync.OnceValue(func() Tally {
		close(stopped)
		calls.Wait()
		return tally
	})
}
