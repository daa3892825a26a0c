package controller

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// histograms returns each as "WORKLOAD ENDING MUTED COUNT SUM".
func (e *podEvents) histograms() (found []string) {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(e.metrics.graceUsed)
	for _, family := range expect.Must(registry.Gather()) {
		for _, m := range family.GetMetric() {
			label := map[string]string{}
			for _, pair := range m.GetLabel() {
				label[pair.GetName()] = pair.GetValue()
			}
			found = append(found, fmt.Sprintf("%s %s %s %d %.2f",
				label["workload"], label["ending"], label["muted"], m.GetHistogram().GetSampleCount(), m.GetHistogram().GetSampleSum()))
		}
	}
	return found
}

// life is that of a Pod whose container ends during a deletion with 30 s of grace.
func life(end func(*corev1.Pod), always func(*corev1.Pod)) pods {
	return pods{cached(always), cached(always, deleted(30)), cached(always, deleted(30), end), cached(always, deleted(0), end)}
}

func named(name string) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Name, p.UID = name, types.UID(name) }
}

func TestStopsDuringADeletionAreMeasured(t *testing.T) {
	web := named("web")
	because := func(reason string) func(*corev1.Pod) {
		return func(p *corev1.Pod) {
			killed(3)(p)
			p.Status.ContainerStatuses[0].State.Terminated.Reason = reason
		}
	}
	for name, tc := range map[string]struct {
		events pods
		want   string
	}{
		"clean":            {life(ended(0, 27), web), "web clean false 1 0.90"},
		"at once":          {life(ended(0, 0), web), "web clean false 1 0.00"},
		"on a slow clock":  {life(ended(0, -1), web), "web clean false 1 0.00"},
		"by SIGTERM":       {life(ended(143, 3), web), "web sigterm false 1 0.10"},
		"with an error":    {life(ended(1, 15), web), "web failed false 1 0.50"},
		"out of memory":    {life(because("OOMKilled"), web), "web failed false 1 0.10"},
		"killed":           {life(killed(32), web), "web killed false 1 1.00"},
		"muted":            {life(killed(30), mute), "web-0 killed true 1 1.00"},
		"a missed start":   {pods{cached(), cached(deleted(0), killed(30))}, "web-0 killed false 1 1.00"},
		"a second's grace": {pods{cached(), cached(deleted(1)), cached(deleted(0), ended(0, 1))}, "web-0 clean false 1 0.50"},

		"made up":                {events: life(because("RestartingAllContainers"), web)},
		"ended long before":      {events: life(ended(1, -60), web)},
		"ended just before":      {events: pods{cached(), cached(deleted(30), ended(0, 0)), cached(deleted(0), ended(0, 0))}},
		"completed, and cleared": {events: pods{cached(), cached(ended(0, -1)), cached(deleted(0), ended(0, -1))}},
		"with no deletion":       {events: pods{cached(), cached(killed(5)), cached(killed(5))}},
	} {
		e, _ := newEvents()
		e.play(tc.events)
		expect.Equal(t, name, fmt.Sprint(e.histograms()), "["+tc.want+"]")
	}
}

func TestSeriesGoAfterTheirWorkload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		controlledBy := func(kind, name string) []metav1.OwnerReference {
			return []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
		}
		replicaSet := func(name string) *appsv1.ReplicaSet {
			return &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{
				Namespace: "shop", Name: name, UID: types.UID(name), OwnerReferences: controlledBy("Deployment", "web"),
			}}
		}
		of := func(name string) func(*corev1.Pod) {
			return func(p *corev1.Pod) { p.UID, p.OwnerReferences = types.UID(name), controlledBy("ReplicaSet", name) }
		}
		e, _ := newEvents(replicaSet("old"), replicaSet("new"))
		after := func(d time.Duration, want ...string) {
			t.Helper()
			time.Sleep(d)
			e.dropSeriesOfGoneWorkloads()
			if got := e.histograms(); !slices.Equal(got, want) {
				t.Errorf("at %v: got %q, want %q", time.Since(epoch), got, want)
			}
		}
		const bare, web = "bare clean false 1 0.10", "web clean false 1 0.10"
		e.OnAdd(cached(of("new")), false)
		e.play(life(ended(0, 3), of("old")))
		e.play(life(ended(0, 3), named("bare")))
		after(linger-time.Second, bare, web)
		after(time.Hour, web)
		e.OnDelete(cached(of("new")))
		after(0)
	})
}

func TestTheLongestIdleSeriesMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, _ := newEvents()
		for i := range maxHistograms + 10 {
			time.Sleep(time.Millisecond)
			e.play(life(ended(0, 3), named(fmt.Sprintf("pod-%04d", i))))
		}
		got := e.histograms()
		expect.Equal(t, "histograms", len(got), maxHistograms)
		expect.Equal(t, "the oldest", got[0], "pod-0010 clean false 1 0.10")
	})
}
