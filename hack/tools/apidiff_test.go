package tools

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func run(dir string, env []string, args ...string) (output string, code int) {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = dir
	// In a git hook, the GIT_ variables would name the real repository.
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "GIT_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(append(cmd.Env, "CGO_ENABLED=0", "GIT_CONFIG_GLOBAL="+os.DevNull), env...)
	out, _ := cmd.CombinedOutput() // the code is -1 if it did not start
	return string(out), cmd.ProcessState.ExitCode()
}

func mustRun(t *testing.T, dir string, args ...string) {
	t.Helper()
	if out, code := run(dir, nil, args...); code != 0 {
		t.Fatalf("%v: exit code %d: %s", args, code, out)
	}
}

// write removes the files whose text is empty.
func write(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		err := os.RemoveAll(path)
		if text != "" && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
			err = os.WriteFile(path, []byte(text), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestAPIDiff(t *testing.T) {
	script, err := filepath.Abs("../apidiff.sh")
	if err != nil {
		t.Fatal(err)
	}
	apidiff := filepath.Join(t.TempDir(), "apidiff")
	mustRun(t, ".", "go", "build", "-o", apidiff, "golang.org/x/exp/cmd/apidiff")

	for name, tc := range map[string]struct {
		change map[string]string
		base   string
		code   int
		says   string
	}{
		"an addition":           {map[string]string{"a/a.go": "package a; func F(int) {}; func G() {}"}, "HEAD", 0, "G: added"},
		"an internal change":    {map[string]string{"internal/c/c.go": "package c"}, "HEAD", 0, "is compatible"},
		"a removed program":     {map[string]string{"hack/d/d.go": ""}, "HEAD", 0, "is compatible"},
		"a changed signature":   {map[string]string{"a/a.go": "package a; func F(string) {}"}, "HEAD", 1, "F: changed"},
		"no longer comparable":  {map[string]string{"e/e.go": "package e; type T struct{ N int; f func() }"}, "HEAD", 0, "(allowed)"},
		"that and a real break": {map[string]string{"e/e.go": "package e; type T struct{ f func() }"}, "HEAD", 1, "T.N: removed"},
		"a removed package":     {map[string]string{"b/b.go": ""}, "HEAD", 1, "b: removed"},
		"broken code":           {map[string]string{"a/a.go": "package a; func F(nothing) {}"}, "HEAD", 1, "nothing"},
		"no such commit":        {nil, "v9", 2, "v9 is not a commit"},
		"no commit given":       {nil, "", 2, "BASE="},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			write(t, dir, map[string]string{
				"go.mod":          "module example.com/m\ngo 1.26\n",
				"a/a.go":          "package a; func F(int) {}",
				"b/b.go":          "package b; const B = 1",
				"e/e.go":          "package e; type T struct{ N int }",
				"internal/c/c.go": "package c; const C = 1",
				"hack/d/d.go":     "package main; func main() {}",
			})
			mustRun(t, dir, "git", "init")
			mustRun(t, dir, "git", "add", ".")
			mustRun(t, dir, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "base")
			write(t, dir, tc.change)
			if out, code := run(dir, []string{"APIDIFF=" + apidiff}, script, tc.base); code != tc.code || !strings.Contains(out, tc.says) {
				t.Errorf("exit code %d, want %d and %q:\n%s", code, tc.code, tc.says, out)
			}
		})
	}
}
