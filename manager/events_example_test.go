package manager_test

import (
	"context"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/manager"
)

// An Event that is recorded during the shutdown is written before Start returns.
func Example_events() {
	mgr, err := manager.New(ctrl.GetConfigOrDie(), ctrl.Options{}, manager.Options{})
	if err != nil {
		log.Fatal(err)
	}
	recorder := mgr.GetEventRecorder("shop")

	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web-0"}}
	goodbye := flush.ShutdownFunc(func(context.Context) error {
		recorder.Eventf(pod, nil, corev1.EventTypeNormal, "Stopping", "Stop", "the operator is stopping")
		return nil
	})
	if err := mgr.Add(flush.NewRunnable("goodbye", goodbye)); err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(manager.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}
