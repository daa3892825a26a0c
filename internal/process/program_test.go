package process_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// kubebuilder's Dockerfile builds a file, not a package. The binary then has no main module.
func TestTheMainModuleIsFoundHoweverTheProgramWasBuilt(t *testing.T) {
	for _, target := range []string{"./testdata/program", filepath.Join("testdata", "program", "main.go")} {
		output, err := exec.CommandContext(t.Context(), "go", "run", target).CombinedOutput()
		expect.NoError(t, err)
		expect.Equal(t, "the work of "+target, string(output), "work.Wait\n")
	}
}
