package manager

import (
	"cmp"
	"fmt"
	"path"
	"reflect"
	"runtime"
	"strings"

	crmanager "sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/lastcall-k8s/lastcall/internal/window"
)

// describe returns the name and kind under which a runnable is reported.
func describe(r crmanager.Runnable) (string, window.Kind) {
	typeName := strings.TrimPrefix(fmt.Sprintf("%T", r), "*")
	switch r := r.(type) {
	case *crmanager.Server:
		return cmp.Or(r.Name, typeName), window.Runnable
	case interface{ Name() string }:
		return cmp.Or(r.Name(), typeName), window.Runnable
	case crmanager.RunnableFunc:
		name := runtime.FuncForPC(reflect.ValueOf(r).Pointer()).Name()
		return strings.TrimSuffix(path.Base(name), "-fm"), window.Runnable
	}
	// A controller's type is internal, and has its name only as a field.
	if v := reflect.Indirect(reflect.ValueOf(r)); v.Kind() == reflect.Struct &&
		v.Type().PkgPath() == "sigs.k8s.io/controller-runtime/pkg/internal/controller" {
		if name := v.FieldByName("Name"); name.Kind() == reflect.String {
			return name.String(), window.Controller
		}
	}
	return typeName, window.Runnable
}

func isPointer(r crmanager.Runnable) bool { return reflect.ValueOf(r).Kind() == reflect.Pointer }
