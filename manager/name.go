package manager

import (
	"cmp"
	"reflect"

	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// taskFor returns the task that runs r, with the name and kind that reports use.
func taskFor(r crmanager.Runnable) window.Task {
	task := window.TaskFor(r)
	if server, ok := r.(*crmanager.Server); ok {
		task.Name = cmp.Or(server.Name, task.Name)
	}
	// A controller's type is internal, and has its name only as a field.
	if v := reflect.Indirect(reflect.ValueOf(r)); v.Kind() == reflect.Struct &&
		v.Type().PkgPath() == "sigs.k8s.io/controller-runtime/pkg/internal/controller" {
		if name := v.FieldByName("Name"); name.Kind() == reflect.String {
			task.Name, task.Kind = name.String(), window.Controller
		}
	}
	return task
}
