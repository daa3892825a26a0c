package manager

import (
	"cmp"
	"context"
	"reflect"

	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// taskFor returns the task that runs r, with the name and kind that reports use.
func taskFor(w *window.Window, r crmanager.Runnable) window.Task {
	task := w.TaskFor(r)
	if server, ok := r.(*crmanager.Server); ok {
		task.Name = cmp.Or(server.Name, task.Name)
	}
	// A controller's type is internal, and has its name only as a field.
	if v := reflect.Indirect(reflect.ValueOf(r)); v.Kind() == reflect.Struct &&
		v.Type().PkgPath() == "sigs.k8s.io/controller-runtime/pkg/internal/controller" {
		if name := v.FieldByName("Name"); name.Kind() == reflect.String {
			task.Name, task.Kind, task.Run = name.String(), window.Controller, ignoringInterruptedSync(r.Start)
		}
	}
	return task
}

// ignoringInterruptedSync wraps a controller's Start or Warmup. They fail only while
// the controller waits for its sources, and when that wait is cancelled, a source may
// return any error, such as the last one that it was retrying. No work is lost then.
func ignoringInterruptedSync(start func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := start(ctx); ctx.Err() == nil {
			return err
		}
		return nil
	}
}
