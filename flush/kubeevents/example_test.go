package kubeevents_test

import (
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/kubeevents"
	"github.com/lastcall-k8s/lastcall/manager"
)

func Example() {
	mgr, err := manager.New(ctrl.GetConfigOrDie(), ctrl.Options{}, manager.Options{})
	if err != nil {
		log.Fatal(err)
	}

	store, err := dirstore.New("/var/lib/shop")
	if err != nil {
		log.Fatal(err)
	}
	recorder, err := kubeevents.NewRecorder(mgr.GetConfig(), mgr.GetScheme(), "shop", flush.QueueOptions{Store: store})
	if err != nil {
		log.Fatal(err)
	}
	if err := mgr.Add(recorder); err != nil {
		log.Fatal(err)
	}

	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web-0"}}
	recorder.Eventf(pod, nil, corev1.EventTypeWarning, "Killed", "Stop", "killed after %d s", 30)

	if err := mgr.Start(manager.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}
