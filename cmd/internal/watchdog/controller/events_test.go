package controller

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
)

// epoch is where the fake clock starts.
var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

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

func longGrace(p *corev1.Pod) { p.DeletionGracePeriodSeconds = new(int64(600)) }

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

func ended(exitCode int32, second int64) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		killed(second)(p)
		p.Status.ContainerStatuses[0].State.Terminated.ExitCode = exitCode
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

func mute(p *corev1.Pod) { p.Annotations = map[string]string{incident.MuteAnnotation: "true"} }

func newEvents(owners ...client.Object) (*podEvents, *[]string) {
	var reports []string
	return newPodEvents(context.Background(), fake.NewClientBuilder().WithObjects(owners...).Build(), func(i incident.Incident, beforeStart bool) {
		text := fmt.Sprint(i.Container, " ", i.Reason, " ", i.GracePeriodSeconds)
		if beforeStart {
			text += " before the start"
		}
		reports = append(reports, text)
	}), &reports
}

type pods = []*corev1.Pod

// play shows a Pod's life: the initial list, updates, and the delete.
func (e *podEvents) play(events pods) {
	last := len(events) - 1
	e.OnAdd(events[0], true)
	for i := 1; i < last; i++ {
		e.OnUpdate(events[i-1], events[i])
	}
	e.OnDelete(events[last])
}

func TestEachStopIsReportedOnce(t *testing.T) {
	const exceeded, unfinished = "app GracePeriodExceeded 30", "app ShutdownUnfinished 30"
	for name, tc := range map[string]struct {
		events pods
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
			[]string{exceeded},
		},
		"only the sidecar": {
			pods{cached(), cached(deleted(30)), cached(deleted(30), ended(0, 1), sidecarKilled)}, []string{"proxy GracePeriodExceeded 30"},
		},
		"muted": {events: pods{cached(mute), cached(mute, deleted(30)), cached(mute, deleted(0), killed(30))}},
		"restarts, one seen only afterwards": {
			pods{cached(), cached(restarting("", "a")), cached(restarting("a", "")), cached(restarting("b", "")), cached(restarting("b", "c"))},
			[]string{unfinished, unfinished, unfinished},
		},
		"just before the start": {
			pods{cached(deleted(30), killed(30)), cached(deleted(0), killed(30)), cached(deleted(0), killed(30))}, []string{exceeded + " before the start"},
		},
		"long before the start":                  {events: pods{cached(deleted(-3600), killed(-3600), longGrace), cached(deleted(0), killed(-3600))}},
		"at the start, with the deadline erased": {events: pods{cached(deleted(0), killed(-10)), cached(deleted(0), killed(-10))}},
		"dead, then deleted":                     {events: pods{cached(), cached(killed(0)), cached(deleted(30), killed(0)), cached(deleted(0), killed(0))}},
		"forced":                                 {events: pods{cached(), cached(deleted(0))}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e, got := newEvents()
				e.play(tc.events)
				if !slices.Equal(*got, tc.want) || len(e.pods)+len(e.owned) > 0 {
					t.Errorf("reported %q, want %q; still remembers %v and %v", *got, tc.want, e.pods, e.owned)
				}
			})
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
		if got := fmt.Sprint(workloadOf(t.Context(), owners, pod)); got != tc.want {
			t.Errorf("%s %s: got %s, want %s", tc.kind, tc.name, got, tc.want)
		}
	}
	if got := fmt.Sprint(workloadOf(t.Context(), owners, cached())); got != "{v1 Pod web-0 first}" {
		t.Errorf("a Pod with no owner: got %s", got)
	}
}
