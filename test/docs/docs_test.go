// Package docs_test checks the manual against the code.
package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

// files returns the content of the repository's files with an extension, by path.
func files(t *testing.T, extension string) map[string]string {
	t.Helper()
	found := map[string]string{}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "bin", "dist"}, entry.Name()):
			return filepath.SkipDir
		case filepath.Ext(path) != extension:
			return nil
		}
		content, err := os.ReadFile(path)
		found[path] = string(content)
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d %s files: %v", len(found), extension, err)
	}
	return found
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// A go block is a run of lines from a Go file. So is each added line in
// a diff block.
func TestCodeInDocsCompiles(t *testing.T) {
	var code strings.Builder
	for _, content := range files(t, ".go") {
		code.WriteString(squeeze(content) + "\n")
	}
	block := regexp.MustCompile("(?s)```(go|diff)\n(.*?)```")
	added := regexp.MustCompile(`(?m)^ *\+(.*)$`)
	for path, doc := range files(t, ".md") {
		for _, match := range block.FindAllStringSubmatch(doc, -1) {
			snippets := []string{match[2]}
			if match[1] == "diff" {
				snippets = nil
				for _, line := range added.FindAllStringSubmatch(match[2], -1) {
					snippets = append(snippets, line[1])
				}
			}
			for _, snippet := range snippets {
				if !strings.Contains(code.String(), squeeze(snippet)) {
					t.Errorf("%s has code that is in no Go file:\n%s", path, snippet)
				}
			}
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^)#:]+)(#[^)]*)?\)`)
	code := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
	for path, doc := range files(t, ".md") {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(doc, ""), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), match[1])); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}

func TestEveryVariableAndMetricIsDocumented(t *testing.T) {
	var manual strings.Builder
	for _, doc := range files(t, ".md") {
		manual.WriteString(doc)
	}
	name := regexp.MustCompile(`"(LASTCALL_[A-Z_]+|lastcall_[a-z_]+)"`)
	for path, content := range files(t, ".go") {
		if strings.HasSuffix(path, "_test.go") || strings.HasPrefix(path, filepath.Join(root, "hack")) ||
			strings.HasPrefix(path, filepath.Join(root, "test")) {
			continue
		}
		for _, match := range name.FindAllStringSubmatch(content, -1) {
			if !strings.Contains(manual.String(), match[1]) {
				t.Errorf("%s: %s is in no document", path, match[1])
			}
		}
	}
}
