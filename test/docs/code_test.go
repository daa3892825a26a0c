package docs_test

import (
	"go/scanner"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	codeBlock = regexp.MustCompile("(?s)```(go|diff)\n(.*?)```")
	addedLine = regexp.MustCompile(`(?m)^ *\+(.*)$`)
)

// snippets returns each go block of a page, and each added line of a diff block.
func snippets(page string) (all []string) {
	for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
		if block[1] == "go" {
			all = append(all, block[2])
			continue
		}
		for _, line := range addedLine.FindAllStringSubmatch(block[2], -1) {
			all = append(all, line[1])
		}
	}
	return all
}

// tokens returns code with no comments or layout, and with a separator around each
// token. A search in it finds only whole tokens, and nothing inside a string.
func tokens(code string) string {
	const separator = "\x00"
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(code)), []byte(code), nil, 0)
	var out strings.Builder
	out.WriteString(separator)
	for {
		switch _, kind, text := s.Scan(); {
		case kind == token.EOF:
			return out.String()
		case kind == token.SEMICOLON && text == "\n":
		case text == "":
			out.WriteString(kind.String() + separator)
		default:
			out.WriteString(text + separator)
		}
	}
}

func isWholeFile(snippet string) bool { return strings.HasPrefix(tokens(snippet), tokens("package")) }

// goCommand runs go at the root of the module. It passes on this binary's -race,
// so that nothing is compiled a second time with other flags.
func goCommand(t *testing.T, verb string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", slices.Concat([]string{verb, raceFlag}, args)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = root, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Errorf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}

// compiledFiles returns the tokens of each file that the go command compiles here, by path.
// That leaves out testdata, other modules, and files behind a build tag.
func compiledFiles(t *testing.T) map[string]string {
	t.Helper()
	const each = `{{$.Dir}}/{{.}}{{"\n"}}{{end}}`
	list := goCommand(t, "list", "-find", "-f", "{{range .GoFiles}}"+each+"{{range .TestGoFiles}}"+each+"{{range .XTestGoFiles}}"+each, "./...")
	found := map[string]string{}
	for line := range strings.Lines(list) {
		if path := strings.TrimSpace(line); path != "" {
			content, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			found[path] = tokens(string(content))
		}
	}
	return found
}

// A snippet that starts with "package" is compiled as it stands. Any other must be
// a run of code from a Go file, and that file's package is compiled with its tests.
func TestCodeInDocsCompiles(t *testing.T) {
	sources := compiledFiles(t)
	paths := slices.Sorted(maps.Keys(sources))
	packages := map[string]bool{}
	for page, text := range files(t, ".md") {
		for _, snippet := range snippets(text) {
			if isWholeFile(snippet) {
				t.Run(filepath.Base(page), func(t *testing.T) { compileFile(t, snippet) })
				continue
			}
			want := tokens(snippet)
			if i := slices.IndexFunc(paths, func(path string) bool { return strings.Contains(sources[path], want) }); i >= 0 {
				packages[filepath.Dir(paths[i])] = true
			} else {
				t.Errorf("%s has code that is in no compiled Go file:\n%s", page, snippet)
			}
		}
	}
	if len(packages) == 0 {
		t.Fatal("found no code in the manual")
	}
	// With -export, go list compiles the packages, and spends no time on linking.
	goCommand(t, "list", append([]string{"-export", "-test"}, slices.Sorted(maps.Keys(packages))...)...)
}

// compileFile puts the file outside the module, where it cannot import an internal package.
func compileFile(t *testing.T, code string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "snippet.go")
	if err := os.WriteFile(path, []byte(code), 0o600); err != nil {
		t.Fatal(err)
	}
	goCommand(t, "list", "-export", path)
}

func TestOnlyRealCodeMatchesASnippet(t *testing.T) {
	source := tokens("package p\n// old.Call()\nvar s = `other.Call()`\nfunc f() {\n\tqueue.Send(1) // why\n\treturn\n}\n")
	for snippet, want := range map[string]bool{
		"// Another comment.\nqueue.Send( 1 )\nreturn": true,
		"queue.Send(2)": false,
		"eue.Send(1)":   false,
		"old.Call()":    false,
		"other.Call()":  false,
	} {
		if got := strings.Contains(source, tokens(snippet)); got != want {
			t.Errorf("%q: got %v, want %v", snippet, got, want)
		}
	}
}
