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
