package audit

import (
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"
)

var kustomizationNames = []string{"kustomization.yaml", "kustomization.yml", "Kustomization"}

// patchIndex knows which files are kustomize patches. The zero value is ready.
type patchIndex struct {
	byFolder map[string][]string
}

// has looks in the file's folder and those above it, because kustomize takes
// patches only from a kustomization's own folder and those below.
func (p *patchIndex) has(file string) bool {
	file, err := filepath.Abs(file)
	if err != nil {
		return false
	}
	if p.byFolder == nil {
		p.byFolder = map[string][]string{}
	}
	for below, folder := file, filepath.Dir(file); folder != below; below, folder = folder, filepath.Dir(folder) {
		if _, known := p.byFolder[folder]; !known {
			p.byFolder[folder] = patchesOf(folder)
		}
		if slices.Contains(p.byFolder[folder], file) {
			return true
		}
	}
	return false
}

// patchesOf returns the patches that a folder's kustomization lists. If that cannot
// be read there are none, and the files are checked as whole manifests.
func patchesOf(folder string) (files []string) {
	for _, name := range kustomizationNames {
		var kustomization struct {
			Patches []struct{ Path string }
			Merges  []string `yaml:"patchesStrategicMerge"`
		}
		data, _ := os.ReadFile(filepath.Join(folder, name))
		_ = yaml.Unmarshal(data, &kustomization)
		for _, patch := range kustomization.Patches {
			files = append(files, filepath.Join(folder, patch.Path))
		}
		for _, path := range kustomization.Merges {
			files = append(files, filepath.Join(folder, path))
		}
	}
	return files
}
