package controller

import (
	"context"
	"errors"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
)

func TestListKeepsOnlyNamesFromEveryPage(t *testing.T) {
	whole := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Labels: map[string]string{"a": "b"}, ManagedFields: []metav1.ManagedFieldsEntry{{}}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app"}}},
		Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{LastTerminationState: corev1.ContainerState{
			Terminated: &corev1.ContainerStateTerminated{Message: `{"lastcall":1,"outcome":"finished"}`},
		}}}},
	}
	var lastPageErr error
	source := &toolscache.ListWatch{ListWithContextFunc: func(_ context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		if opts.Limit != pageSize || opts.ResourceVersion != "" {
			t.Errorf("the API server would not page %+v", opts)
		}
		page := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}, Items: []corev1.Pod{whole, whole}}
		if opts.Continue == "" {
			page.Continue = "more"
			return page, nil
		}
		return page, lastPageErr
	}}

	list, err := listTrimmed(t.Context(), source)
	if err != nil {
		t.Fatal(err)
	}
	bare := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web"}}
	if items, _ := meta.ExtractList(list); !reflect.DeepEqual(items, []runtime.Object{bare, bare, bare, bare}) {
		t.Errorf("got %v", items)
	}
	if version := list.(metav1.ListInterface).GetResourceVersion(); version != "7" {
		t.Errorf("the watch would start from %q", version)
	}

	lastPageErr = errors.New("expired")
	if _, err := listTrimmed(t.Context(), source); !errors.Is(err, lastPageErr) {
		t.Errorf("half a list gave %v", err)
	}
}

func TestADeletedPodKeepsTheSleepOfItsHooks(t *testing.T) {
	withHook := func(hook corev1.LifecycleHandler) []corev1.Container {
		return []corev1.Container{{Name: "app", Lifecycle: &corev1.Lifecycle{PreStop: &hook}}}
	}
	pod := cached(deleted(30), killed(32), func(p *corev1.Pod) {
		p.Spec.Containers = withHook(corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "sleep 40"}}})
	})
	trim(pod) // This is the second time.
	if want := withHook(corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 40}}); !reflect.DeepEqual(pod.Spec.Containers, want) {
		t.Errorf("got %v", pod.Spec.Containers)
	}
}
