package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileBytes = 64 << 20

var (
	manifestExtensions = []string{".yaml", ".yml", ".json"}
	// manifestKey tells a manifest, even a broken one, from another program's file.
	manifestKey = regexp.MustCompile(`(?:apiversion|containers)["']?\s*:`)
)

// ReadPaths checks files of manifests, the YAML and JSON files in and below
// folders, and stdin for the path "-". Each path must hold a Kubernetes object.
func (a *Audit) ReadPaths(paths []string, stdin io.Reader) {
	for _, path := range paths {
		before := a.objects + len(a.Errors)
		if path == "-" {
			path = "stdin"
			a.read(source{name: path}, stdin)
		} else if info, err := os.Stat(path); err == nil && info.IsDir() {
			a.readFolder(path, map[string]bool{})
		} else {
			a.readFile(path)
		}
		if a.objects+len(a.Errors) == before {
			a.fail("%s: it holds no Kubernetes object", path)
		}
	}
	// A mistyped namespace must not pass the workloads that it has left out.
	if a.leftOut > 0 || a.Checked == 0 {
		for _, namespace := range a.unseenNamespaces() {
			a.fail("no object is in namespace %q; check --namespaces or WATCH_NAMESPACES", namespace)
		}
	}
}

// readFolder follows links, and leaves out hidden files and folders. visited holds
// the real paths of the folders so far, because links can form a circle.
func (a *Audit) readFolder(folder string, visited map[string]bool) {
	target, err := realPath(folder)
	if err != nil {
		a.fail("%v", err)
		return
	}
	if visited[target] {
		return
	}
	visited[target] = true
	if _, err := os.Stat(filepath.Join(folder, "Chart.yaml")); err == nil {
		a.fail(`%s: this is a Helm chart; render it with "helm template", and check the result`, folder)
		return
	}
	entries, err := os.ReadDir(folder)
	if err != nil {
		a.fail("%v", err)
	}
	for _, entry := range entries {
		path, extension := filepath.Join(folder, entry.Name()), strings.ToLower(filepath.Ext(entry.Name()))
		isManifest := slices.Contains(manifestExtensions, extension)
		switch info, err := os.Stat(path); {
		case strings.HasPrefix(entry.Name(), "."):
		case err != nil:
			if isManifest || extension == "" { // It may be a broken link to a folder.
				a.fail("%v", err)
			}
		case info.IsDir():
			a.readFolder(path, visited)
		case isManifest && info.Mode().IsRegular():
			a.readFile(path)
		}
	}
}

func realPath(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

func (a *Audit) readFile(path string) {
	file, err := os.Open(path)
	if err != nil {
		a.fail("%v", err)
		return
	}
	defer file.Close()
	from, checked := source{name: path, isPatch: a.patches.has(path)}, a.Checked
	a.read(from, file)
	if from.isPatch && a.Checked > checked {
		a.Notes = append(a.Notes, printable(path)+`: this kustomize patch was checked without its base; check the result of "kustomize build" too`)
	}
}

// read checks a stream of YAML or JSON documents.
func (a *Audit) read(from source, r io.Reader) {
	data, err := readText(r)
	if err != nil {
		a.fail("%s: %v", from.name, err)
		return
	}
	if !manifestKey.Match(bytes.ToLower(data)) {
		return
	}
	for doc := range documents(string(data)) {
		a.readDocument(from, doc)
	}
}

// readText returns UTF-8, also for a file in UTF-16 that has a byte order mark.
func readText(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFileBytes+1))
	switch {
	case len(data) > maxFileBytes:
		return nil, fmt.Errorf("it is larger than %d MiB; split it", maxFileBytes>>20)
	case bytes.Contains(data, []byte{0}):
		return nil, errors.New("it is not text, or is UTF-16 with no byte order mark; save it as UTF-8")
	}
	return data, err
}
