package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/testenv"
)

// The project in testdata has none of kubebuilder's names.
func TestPodIdentityFitsADeploymentWithAnyName(t *testing.T) {
	got := string(testenv.Kubectl(t, "kustomize", filepath.Join("testdata", "project")))
	want := string(expect.Must(os.ReadFile(filepath.Join("testdata", "project.golden.yaml"))))
	if strings.TrimSpace(got) != strings.TrimSpace(want) {
		t.Errorf("kustomize built\n%s\nwant\n%s", got, want)
	}
}
