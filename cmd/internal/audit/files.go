package audit

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 64 << 20

var manifestExtensions = []string{".yaml", ".yml", ".json"}

// ReadPath checks a file of manifests, or all YAML and JSON files in and below a
// folder. It leaves out hidden files and folders inside that folder.
func (a *Audit) ReadPath(path string) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		a.readFile(path)
		return
	}
	_ = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch file := filepath.Join(path, name); {
		case err != nil:
			a.fail("%s: %v", file, err) // The walk goes on, so it returns no error.
		case name != "." && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir() && slices.Contains(manifestExtensions, strings.ToLower(filepath.Ext(name))):
			a.readFile(file)
		}
		return nil
	})
}

func (a *Audit) readFile(path string) {
	file, err := os.Open(path)
	if err != nil {
		a.fail("%v", err)
		return
	}
	defer file.Close()
	a.Read(path, file)
}

// Read checks a stream of YAML or JSON documents. Results refer to it by name.
func (a *Audit) Read(name string, r io.Reader) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFileBytes+1))
	switch {
	case err != nil:
		a.fail("%s: %v", name, err)
	case len(data) > maxFileBytes:
		a.fail("%s: it is larger than %d MiB; split it", name, maxFileBytes>>20)
	default:
		for _, doc := range split(string(data)) {
			a.readDocument(name, doc)
		}
	}
}
