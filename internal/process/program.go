package process

import (
	"path"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

// This file tells the program's own work from what libraries keep running.

// poolLoops are parts of the names of functions that keep a connection or a watch.
// They are never work, although they may call a wrapper that the program gave them,
// and an informer makes requests.
var poolLoops = []string{
	"net/http.(*persistConn).readLoop", "net/http.(*persistConn).writeLoop", "net/http.(*Transport).dialConnFor",
	"ClientConn).readLoop", "/transport.(*http2Client).reader", "database/sql.(*DB).connectionOpener",
	"/tools/cache.(*Reflector).", "/watch.(*StreamWatcher).receive",
}

// workIn returns the outermost function of the program in a stack. Failing that, it
// returns the call of an HTTP client, or nothing.
func workIn(frames string) (function, file string) {
	for line := range strings.Lines(frames) { // They go from the innermost outward.
		fields := strings.FieldsFunc(line, func(r rune) bool { return r == '\t' || r == '\n' })
		if len(fields) < 4 {
			continue
		}
		name, _, _ := strings.Cut(fields[2], "+0x")
		switch {
		case slices.ContainsFunc(poolLoops, func(loop string) bool { return strings.Contains(name, loop) }):
			return "", ""
		case inProgram(name, fields[3]):
			function, file = path.Base(name), fields[3]
		case function == "" && strings.HasPrefix(name, "net/http.(*Client)."):
			function, file = "net/http.(*Client).Do", fields[3]
		}
	}
	return function, file
}

// inProgram reports whether a function is in package main or in the main module.
func inProgram(function, file string) bool {
	if InLibrary(function) && !strings.Contains(file, "_test.go:") {
		return false // In lastcall's own programs and tests, the main module has the library too.
	}
	return slices.ContainsFunc(programPrefixes(), func(prefix string) bool { return strings.HasPrefix(function, prefix) })
}

// programPrefixes returns how the names of the program's functions begin.
var programPrefixes = sync.OnceValue(func() []string {
	prefixes := []string{"main."}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return prefixes
	}
	for _, module := range append(info.Deps, &info.Main) {
		// After "go build cmd/main.go", as in kubebuilder's Dockerfile, the main module is
		// listed as a dependency that has no version. So are those of a workspace.
		if module.Path != "" && (module == &info.Main || module.Version == "(devel)" && module.Replace == nil) {
			folder, last := path.Split(module.Path)
			root := folder + strings.ReplaceAll(last, ".", "%2e") // The linker writes it so.
			prefixes = append(prefixes, module.Path+"/", root+".", root+"_test.")
		}
	}
	return prefixes
})

var libraryPath = strings.TrimSuffix(reflect.TypeFor[Counts]().PkgPath(), "internal/process")

// InLibrary reports whether the path of a package, or the full name of a function,
// is lastcall's.
func InLibrary(name string) bool {
	rest, ok := strings.CutPrefix(name, libraryPath)
	top := rest[:strings.IndexAny(rest+"/", "/.")]
	return ok && slices.Contains([]string{"internal", "flush", "manager", "serve", "webhookserver"}, top)
}
