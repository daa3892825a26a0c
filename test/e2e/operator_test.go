//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/kubelet"
	"github.com/lastcall-k8s/lastcall/internal/testutil/traffic"
)

const (
	operatorNamespace  = "lastcall-system"
	operatorDeployment = "deployment/lastcall-controller-manager"
	replicas           = 2

	strictOverlay = "test/e2e/testdata/strict"
)

// operator is a deployment of the manifests, which lasts as long as the test.
type operator struct {
	*recorder
	current []string // the Pods of the last rollout
}

// logEntry holds the keys that the tests read in the operator's log.
type logEntry struct{ Msg, Namespace, Pod, Ceiling string }

// deploy installs an overlay as a user would. Reports go to the receiver, if there is one.
func deploy(t *testing.T, overlay, image string, to *receiver) *operator {
	t.Helper()
	// Never replace, and then remove, an installation that is not ours.
	if out := run(t, "kubectl", "get", "namespace", operatorNamespace, "--ignore-not-found"); out != "" {
		t.Fatalf("the cluster is not bare; `make undeploy` first:\n%s", out)
	}
	t.Cleanup(func() { run(t, "make", "undeploy", "OVERLAY="+overlay) })
	op := &operator{recorder: record(t, operatorNamespace)}
	if to != nil {
		run(t, "kubectl", "create", "namespace", operatorNamespace, "--save-config")
		run(t, "kubectl", "-n", operatorNamespace, "create", "secret", "generic", "lastcall-destinations", "--from-literal=HTTP_SINK_URL="+to.url)
	}
	op.apply(t, overlay, image)
	return op
}

func (op *operator) apply(t *testing.T, overlay, image string) {
	t.Helper()
	run(t, "make", "deploy", "IMG="+image, "OVERLAY="+overlay)
	op.awaitRollout(t)
}

func (op *operator) restart(t *testing.T) {
	t.Helper()
	run(t, "kubectl", "-n", operatorNamespace, "rollout", "restart", operatorDeployment)
	op.awaitRollout(t)
}

// awaitRollout waits until the old Pods have gone and the new ones are ready.
func (op *operator) awaitRollout(t *testing.T) {
	t.Helper()
	old := op.current
	eventually(t, "the rollout", func() error {
		list, err := kube.CoreV1().Pods(operatorNamespace).List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		op.current = nil
		for _, pod := range list.Items {
			if !kubelet.Ready(&pod) || slices.Contains(old, pod.Name) {
				return fmt.Errorf("pod %s is old or not ready: %v", pod.Name, &pod.Status)
			}
			op.current = append(op.current, pod.Name)
		}
		if len(op.current) != replicas {
			return fmt.Errorf("%d pod(s), want %d", len(op.current), replicas)
		}
		return nil
	})
}

// awaitLog returns the first entry with that message from one of the Pods.
func (op *operator) awaitLog(t *testing.T, msg string, pods ...string) (found logEntry) {
	t.Helper()
	eventually(t, "the log line "+strconv.Quote(msg), func() error {
		for _, found = range entries[logEntry](op.recorder, pods...) {
			if found.Msg == msg {
				return nil
			}
		}
		return errors.New("not logged")
	})
	return found
}

func (op *operator) awaitLeader(t *testing.T) {
	t.Helper()
	op.awaitLog(t, "Watching for containers that do not stop cleanly", op.current...)
}

// crashLeader sends the leader SIGKILL, and waits until the lease has a new holder.
// Nothing inside a container can do that to its first process, so it takes a Pod in
// the given namespace that sees the node's processes.
func (op *operator) crashLeader(t *testing.T, namespace string) {
	t.Helper()
	holder := func() string {
		lease, err := kube.CoordinationV1().Leases(operatorNamespace).Get(t.Context(), "lastcall-watchdog", metav1.GetOptions{})
		expect.NoError(t, err)
		return *lease.Spec.HolderIdentity
	}
	op.awaitLeader(t)
	crashed := holder()
	name, _, _ := strings.Cut(crashed, "_")
	leader, err := kube.CoreV1().Pods(operatorNamespace).Get(t.Context(), name, metav1.GetOptions{})
	expect.NoError(t, err)
	_, containerID, _ := strings.Cut(leader.Status.ContainerStatuses[0].ContainerID, "://")

	killer := fixturePod(namespace, "killer", "kill", containerID) // It runs as the same user as the leader.
	killer.Spec.HostPID, killer.Spec.NodeName, killer.Spec.RestartPolicy = true, leader.Spec.NodeName, corev1.RestartPolicyNever
	_, err = kube.CoreV1().Pods(namespace).Create(t.Context(), killer, metav1.CreateOptions{})
	expect.NoError(t, err)
	eventually(t, "a new leader", func() error {
		if holder() == crashed {
			return errors.New("the lease has not moved")
		}
		return nil
	})
	leader, err = kube.CoreV1().Pods(operatorNamespace).Get(t.Context(), name, metav1.GetOptions{})
	expect.NoError(t, err)
	if end := leader.Status.ContainerStatuses[0].LastTerminationState.Terminated; end == nil || end.ExitCode != 137 {
		t.Fatalf("the leader was not killed: %v", &leader.Status)
	}
}

// reported counts, by Pod, the reports that any replica has logged. Each was
// also handed to the queues.
func (op *operator) reported(namespace string) map[string]int {
	times := map[string]int{}
	for _, entry := range entries[logEntry](op.recorder, op.names()...) {
		if entry.Msg == "Container did not stop cleanly" && entry.Namespace == namespace {
			times[entry.Pod]++
		}
	}
	return times
}

// awaitWebhook waits for the Service's rules and the API server's copy of the CA.
func awaitWebhook(t *testing.T, source *traffic.Source) {
	t.Helper()
	eventually(t, "the webhook", func() error {
		for range 20 {
			if err := source.Admit(t.Context()); err != nil {
				return err
			}
		}
		return nil
	})
}

// receiver is where the operator's HTTP sink posts. Until it is started, its
// address refuses connections.
type receiver struct {
	*recorder
	namespace, url string
}

type cloudEvent struct {
	ID   string
	Data struct {
		Reason, Namespace, Pod, Container, Text string
		GracePeriodSeconds                      int64
	}
}

func newReceiver(t *testing.T, namespace string) *receiver {
	t.Helper()
	service, err := kube.CoreV1().Services(namespace).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "receiver"},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": "receiver"}, Ports: []corev1.ServicePort{{Port: fixturePort}}},
	}, metav1.CreateOptions{})
	expect.NoError(t, err)
	// By address, because hack/cluster has no DNS.
	url := "http://" + net.JoinHostPort(service.Spec.ClusterIP, strconv.Itoa(fixturePort)) + "/events"
	return &receiver{record(t, namespace), namespace, url}
}

func (r *receiver) start(t *testing.T, delay string) {
	t.Helper()
	startPod(t, fixturePod(r.namespace, "receiver", "receiver", delay))
}

// received returns the reports that have arrived about the receiver's namespace, by Pod.
func (r *receiver) received() map[string][]cloudEvent {
	events := map[string][]cloudEvent{}
	for _, event := range entries[cloudEvent](r.recorder, "receiver") {
		if event.Data.Namespace == r.namespace {
			events[event.Data.Pod] = append(events[event.Data.Pod], event)
		}
	}
	return events
}
