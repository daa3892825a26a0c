package controller

import (
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/lastcall-k8s/lastcall/internal/watchdog/incident"
)

var epoch = time.Date(2027, 1, 6, 8, 0, 0, 0, time.UTC)

func at(second int64) metav1.Time {
	return metav1.NewTime(epoch.Add(time.Duration(second) * time.Second))
}

// cached returns a Pod with a grace period of 30 s as the cache would hold it.
func cached(changes ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web-0", UID: "first"}}
	pod.Spec.TerminationGracePeriodSeconds = new(int64(30))
	for _, change := range changes {
		change(pod)
	}
	trim(pod)
	trim(pod) // as after a paged list
	return pod
}

// deleted is a deletion at second 0.
func deleted(grace int64) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.DeletionTimestamp, p.DeletionGracePeriodSeconds = new(at(grace)), &grace }
}

func killedState(id string, second int64, message string) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: 137, Reason: "Error", ContainerID: id, FinishedAt: at(second), Message: message,
	}}
}

func killed(second int64) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", State: killedState("run", second, "")}}
	}
}

// restarting shows runs that died in mid-shutdown; "" is a running container.
func restarting(before, now string) func(*corev1.Pod) {
	state := func(id string) corev1.ContainerState {
		if id == "" {
			return corev1.ContainerState{}
		}
		return killedState(id, 0, `{"lastcall":1,"outcome":"shutting down"}`)
	}
	return func(p *corev1.Pod) {
		p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", LastTerminationState: state(before), State: state(now)}}
	}
}

func sidecarKilled(p *corev1.Pod) {
	p.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "proxy", State: killedState("sidecar", 32, "")}}
}

func newEvents() (*podEvents, *[]string) {
	var reports []string
	return &podEvents{pods: history{}, report: func(i incident.Incident) {
		reports = append(reports, fmt.Sprint(i.Container, " ", i.Reason, " ", i.GracePeriodSeconds))
	}}, &reports
}

func TestEachStopIsReportedOnce(t *testing.T) {
	const exceeded, unfinished = "app GracePeriodExceeded 30", "app ShutdownUnfinished 30"
	type pods = []*corev1.Pod
	for name, tc := range map[string]struct {
		events pods // the initial list, updates, and the delete
		want   []string
	}{
		"as a kubelet does it": {
			pods{cached(), cached(deleted(30)), cached(deleted(30), killed(30)), cached(deleted(0), killed(30)), cached(deleted(0), killed(30))},
			[]string{exceeded},
		},
		"only in the delete event": {pods{cached(), cached(deleted(7)), cached(deleted(0), killed(7))}, []string{"app GracePeriodExceeded 7"}},
		"with the deletion missed": {pods{cached(), cached(deleted(0), killed(30))}, []string{exceeded}},
		"a shortened grace period": {
			pods{cached(), cached(deleted(30)), cached(deleted(3)), cached(deleted(0), killed(3))}, []string{"app GracePeriodExceeded 3"},
		},
		"early, by the first deadline": {pods{cached(deleted(30)), cached(deleted(0), killed(5))}, []string{"app KilledDuringShutdown 30"}},
		"forced, and held by a finalizer": {
			pods{cached(), cached(deleted(0)), cached(deleted(0), killed(2)), cached(deleted(0), killed(2))}, []string{"app GracePeriodExceeded 0"},
		},
		"a status that flaps": {
			pods{cached(), cached(deleted(30), killed(30)), cached(deleted(30)), cached(deleted(0), killed(30))}, []string{exceeded},
		},
		"with a sidecar": {
			pods{cached(), cached(deleted(30), killed(30)), cached(deleted(30), killed(30), sidecarKilled)},
			[]string{exceeded, "proxy GracePeriodExceeded 30"},
		},
		"restarts, one seen only afterwards": {
			pods{cached(), cached(restarting("", "a")), cached(restarting("a", "")), cached(restarting("b", "")), cached(restarting("b", "c"))},
			[]string{unfinished, unfinished, unfinished},
		},
		"found by a new leader": {events: pods{cached(deleted(30), killed(30)), cached(deleted(0), killed(30)), cached(deleted(0), killed(30))}},
		"dead, then deleted":    {events: pods{cached(), cached(killed(0)), cached(deleted(30), killed(0)), cached(deleted(0), killed(0))}},
		"forced":                {events: pods{cached(), cached(deleted(0))}},
	} {
		t.Run(name, func(t *testing.T) {
			e, got := newEvents()
			last := len(tc.events) - 1
			e.OnAdd(tc.events[0], true)
			for i := 1; i < last; i++ {
				e.OnUpdate(tc.events[i-1], tc.events[i])
			}
			e.OnDelete(tc.events[last])
			if !slices.Equal(*got, tc.want) || len(e.pods) > 0 {
				t.Errorf("reported %q, want %q; still remembers %v", *got, tc.want, e.pods)
			}
		})
	}
}

func TestAfterABrokenWatch(t *testing.T) {
	e, got := newEvents()
	first := cached(deleted(30), killed(30))
	second := cached(deleted(30), killed(30), func(p *corev1.Pod) { p.UID = "second" })
	e.OnAdd(first, false)
	e.OnUpdate(first, second)
	e.OnDelete(toolscache.DeletedFinalStateUnknown{Obj: second})
	if len(*got) != 2 || len(e.pods) > 0 {
		t.Errorf("reported %q, want one for each Pod; still remembers %v", *got, e.pods)
	}
}

func TestAFormerLeaderIsSilent(t *testing.T) {
	e, got := newEvents()
	e.stop()
	e.OnUpdate(cached(), cached(deleted(30), killed(30)))
	if len(*got) > 0 {
		t.Errorf("reported %q", *got)
	}
}

func TestEndlessRestartsCostNoMemory(t *testing.T) {
	e, got := newEvents()
	for i := range 100 {
		e.OnUpdate(cached(), cached(restarting(fmt.Sprint(i), fmt.Sprint(i+1))))
	}
	if kept := len(e.pods["first"].seen["app"]); len(*got) != 101 || kept > runsKept {
		t.Errorf("%d reports of 101 runs, %d runs kept", len(*got), kept)
	}
}

func TestWorkloadOf(t *testing.T) {
	owned := func(name, apiVersion, kind, owner string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "v1", Kind: "ConfigMap", Name: "not-the-controller"},
			{APIVersion: apiVersion, Kind: kind, Name: owner, UID: types.UID(owner), Controller: new(true)},
		}}
	}
	owners := fake.NewClientBuilder().WithObjects(
		&appsv1.ReplicaSet{ObjectMeta: owned("web-abc", "apps/v1", "Deployment", "web")},
		&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "bare-abc", UID: "bare-abc"}},
		&batchv1.Job{ObjectMeta: owned("backup-1", "batch/v1", "CronJob", "backup")},
	).Build()
	for _, tc := range []struct{ apiVersion, kind, name, want string }{
		{"apps/v1", "ReplicaSet", "web-abc", "{apps/v1 Deployment web web}"},
		{"apps/v1", "ReplicaSet", "gone-abc", "{apps/v1 Deployment gone }"},
		{"apps/v1", "ReplicaSet", "bare-abc", "{apps/v1 ReplicaSet bare-abc bare-abc}"},
		{"apps/v1", "ReplicaSet", "gone", "{apps/v1 ReplicaSet gone gone}"},
		{"batch/v1", "Job", "backup-1", "{batch/v1 CronJob backup backup}"},
		{"batch/v1", "Job", "gone-abc", "{batch/v1 Job gone-abc gone-abc}"},
		{"v1", "Node", "worker", "{v1 Pod pod pod}"},
		{"apps/v1", "StatefulSet", "db", "{apps/v1 StatefulSet db db}"},
	} {
		pod := cached(killed(0), func(p *corev1.Pod) {
			p.ObjectMeta = owned("pod", tc.apiVersion, tc.kind, tc.name)
			p.Labels = map[string]string{"pod-template-hash": "abc"}
		})
		if got := fmt.Sprint(workloadOf(owners, pod)); got != tc.want {
			t.Errorf("%s %s: got %s, want %s", tc.kind, tc.name, got, tc.want)
		}
	}
	if got := fmt.Sprint(workloadOf(owners, cached())); got != "{v1 Pod web-0 first}" {
		t.Errorf("a Pod with no owner: got %s", got)
	}
}
