// Package imports_test checks which way the packages' imports point.
package imports_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

const module = "github.com/lastcall-k8s/lastcall/"

// dependencies returns, for each package, all that it imports directly or not. The
// module's own packages lose its path. Test files do not count.
func dependencies(t *testing.T, tags string) map[string][]string {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-tags="+tags, "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	list.Dir = "../.."
	output, err := list.Output()
	expect.NoError(t, err)
	all := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(output), module, "./")) {
		fields := strings.Fields(line)
		all[fields[0]] = fields[1:]
	}
	return all
}

func within(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") })
}

// layers go from the top down. A package may import only its own layer and those below.
var layers = [][]string{
	{"./hack", "./test", "./docs", "./internal/testutil"},
	{"./cmd"},
	{"./manager"},
	{"./webhookserver", "./serve", "./internal/election", "./internal/podspec"},
	{"./flush", "./internal/eventqueue"},
	{"./internal/httpdrain", "./internal/grpcdrain", "./internal/report"},
	{"./internal/window"},
	{"./internal/process"},
	{"./internal/budget", "./internal/guard"},
	{"./internal"},
}

func layerOf(pkg string) int {
	return slices.IndexFunc(layers, func(folders []string) bool { return within(pkg, folders...) })
}

func TestImportsPointOneWay(t *testing.T) {
	for pkg, deps := range dependencies(t, "") {
		if layerOf(pkg) < 0 {
			t.Errorf("%s is in no layer", pkg)
		}
		for _, dep := range deps {
			if strings.HasPrefix(dep, "./") && layerOf(dep) < layerOf(pkg) {
				t.Errorf("%s imports %s, which is above it", pkg, dep)
			}
		}
	}
}

// What only the programs use belongs in cmd/internal.
func TestTheLibraryUsesEveryInternalPackage(t *testing.T) {
	all, used := dependencies(t, ""), map[string]bool{}
	for pkg, deps := range all {
		for _, dep := range deps {
			used[dep] = used[dep] || within(pkg, "./flush", "./manager", "./serve", "./webhookserver")
		}
	}
	for pkg := range all {
		if within(pkg, "./internal") && !within(pkg, "./internal/testutil") && !used[pkg] {
			t.Errorf("no public package uses %s", pkg)
		}
	}
}

func TestWhatPackagesMustNotLink(t *testing.T) {
	kubernetes := []string{"k8s.io", "sigs.k8s.io"}
	byTags := map[string]map[string][]string{"": dependencies(t, ""), "nokube": dependencies(t, "nokube")}
	for _, rule := range []struct {
		tags            string
		packages, never []string
	}{
		{"", []string{"./serve"}, append([]string{"./flush", "google.golang.org/grpc", "github.com/prometheus"}, kubernetes...)},
		{"nokube", []string{
			"./flush", "./flush/flushtest", "./flush/httpsink", "./flush/slack", "./flush/telegram", "./flush/dirstore", "./docs/examples/service",
		}, kubernetes},
		// The ledger does no I/O, and the store's side knows nothing of it.
		{"", []string{"./flush/internal/ledger"}, []string{"./flush/internal/blobs", "./internal/window", "./internal/process", "net"}},
		{"", []string{"./flush/internal/blobs"}, []string{"./flush/internal/ledger", "./internal/window"}},
		{"", []string{"./internal/budget"}, []string{"./internal/guard"}},
		{"", []string{"./manager"}, []string{"mvdan.cc"}},
		{"", []string{"./cmd/lastcall"}, append([]string{"./flush", "./manager"}, kubernetes...)},
		// Importing the manager publishes /debug/pprof on http.DefaultServeMux.
		{"", []string{"./webhookserver", "./docs/examples/service", "./docs/examples/webserver"}, []string{"net/http/pprof"}},
	} {
		for _, pkg := range rule.packages {
			deps, exists := byTags[rule.tags][pkg]
			if !exists {
				t.Errorf("there is no package %s", pkg)
			}
			if i := slices.IndexFunc(deps, func(dep string) bool { return within(dep, rule.never...) }); i >= 0 {
				t.Errorf("with the tags %q, %s links %s", rule.tags, pkg, deps[i])
			}
		}
	}
}
