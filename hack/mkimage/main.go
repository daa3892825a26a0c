// Command mkimage wraps one static Linux binary in a container image, without
// Docker. The image matches the Dockerfile's last stage, and the archive is what
// `docker load`, `ctr images import` and `kind load image-archive` read. The same
// input gives the same bytes.
//
//	mkimage -tag NAME:TAG -o image.tar [-arch ARCH] [-ca-roots FILE] BINARY
package main

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"debug/elf"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
)

const (
	user      = "65532:65532"
	rootsPath = "/etc/ssl/certs/ca-certificates.crt"
)

type options struct{ binary, tag, arch, roots string }

type file struct {
	name string // a folder's ends in a slash
	mode int64
	data []byte
}

func main() {
	log.SetFlags(0)
	var opts options
	flag.StringVar(&opts.tag, "tag", "", "the image's `name:tag`")
	flag.StringVar(&opts.arch, "arch", runtime.GOARCH, "the binary's GOARCH")
	flag.StringVar(&opts.roots, "ca-roots", "", "a PEM `file` of CA roots to include")
	out := flag.String("o", "", "the archive to write")
	flag.Parse()
	if flag.NArg() != 1 || opts.tag == "" || *out == "" {
		log.Fatal("usage: mkimage -tag NAME:TAG -o image.tar [-arch ARCH] [-ca-roots FILE] BINARY")
	}
	opts.binary = flag.Arg(0)
	image, err := build(opts)
	if err == nil {
		err = os.WriteFile(*out, image, 0o644)
	}
	if err != nil {
		log.Fatal("mkimage: ", err)
	}
}

func build(opts options) ([]byte, error) {
	binary, err := readStatic(opts.binary)
	if err != nil {
		return nil, err
	}
	name := filepath.Base(opts.binary)
	files := []file{{name, 0o755, binary}}
	if opts.roots != "" {
		roots, err := os.ReadFile(opts.roots)
		if err != nil {
			return nil, fmt.Errorf("-ca-roots: %w", err)
		}
		if !x509.NewCertPool().AppendCertsFromPEM(roots) {
			return nil, fmt.Errorf("-ca-roots: %s holds no certificate", opts.roots)
		}
		files = append(files, file{"etc/", 0o755, nil}, file{"etc/ssl/", 0o755, nil},
			file{"etc/ssl/certs/", 0o755, nil}, file{rootsPath[1:], 0o644, roots})
	}
	layer, err := archive(files...)
	if err != nil {
		return nil, err
	}

	type object = map[string]any
	config, configErr := json.Marshal(object{
		"os":           "linux",
		"architecture": opts.arch,
		"config":       object{"Entrypoint": []string{"/" + name}, "User": user},
		"rootfs":       object{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
	})
	manifest, manifestErr := json.Marshal([]object{
		{"Config": "config.json", "RepoTags": []string{opts.tag}, "Layers": []string{"layer.tar"}},
	})
	if err := errors.Join(configErr, manifestErr); err != nil {
		return nil, err
	}
	return archive(file{"manifest.json", 0o644, manifest}, file{"config.json", 0o644, config}, file{"layer.tar", 0o644, layer})
}

// readStatic refuses a binary that could not start in an image with no libraries.
func readStatic(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	binary, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("%s is not a Linux binary: %w", path, err)
	}
	if binary.Section(".interp") != nil {
		return nil, fmt.Errorf("%s is dynamically linked: build it with CGO_ENABLED=0", path)
	}
	return data, nil
}

func archive(files ...file) ([]byte, error) {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, f := range files {
		if err := w.WriteHeader(&tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(f.data))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.data); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}
