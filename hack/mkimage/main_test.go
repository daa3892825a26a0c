package main

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func inputs(t *testing.T) options {
	t.Helper()
	dir := t.TempDir()
	opts := options{binary: filepath.Join(dir, "manager"), roots: filepath.Join(dir, "roots.pem"), tag: "a.test/b:1", arch: "arm64"}
	compile := exec.Command("go", "build", "-o", opts.binary, "../cluster/pause")
	compile.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux")
	if out, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	roots := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	if err := os.WriteFile(opts.roots, roots, 0o600); err != nil {
		t.Fatal(err)
	}
	return opts
}

func unpack(t *testing.T, data []byte) map[string]file {
	t.Helper()
	files := map[string]file{}
	for r := tar.NewReader(bytes.NewReader(data)); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		body, readErr := io.ReadAll(r)
		if err := errors.Join(err, readErr); err != nil {
			t.Fatal(err)
		}
		files[header.Name] = file{header.Name, header.Mode, body}
	}
}

func TestImageMatchesDockerfile(t *testing.T) {
	opts := inputs(t)
	image, err := build(opts)
	if err != nil {
		t.Fatal(err)
	}
	if again, _ := build(opts); !bytes.Equal(image, again) {
		t.Error("two builds differ")
	}
	outer := unpack(t, image)
	var config struct {
		Architecture string
		Config       struct {
			User       string
			Entrypoint json.RawMessage
		}
		RootFS struct {
			DiffIDs []string `json:"diff_ids"`
		}
	}
	if err := json.Unmarshal(outer["config.json"].data, &config); err != nil {
		t.Fatal(err)
	}
	layer := outer["layer.tar"].data
	if got, want := fmt.Sprint(config.RootFS.DiffIDs), fmt.Sprintf("[sha256:%x]", sha256.Sum256(layer)); got != want {
		t.Errorf("diff_ids = %s, want %s", got, want)
	}
	if config.Architecture != opts.arch {
		t.Errorf("architecture = %s, want %s", config.Architecture, opts.arch)
	}

	dockerfile, err := os.ReadFile("../../Dockerfile")
	if err != nil {
		t.Fatal(err)
	}
	_, stage, _ := strings.Cut(string(dockerfile), "FROM scratch\n")
	want := []string{"USER " + config.Config.User, "ENTRYPOINT " + string(config.Config.Entrypoint)}
	for name, f := range unpack(t, layer) {
		if f.mode&0o004 == 0 {
			t.Errorf("%s has mode %o: the user cannot read it", name, f.mode)
		}
		if !strings.HasSuffix(name, "/") {
			want = append(want, fmt.Sprintf("COPY --from=build /%s /%[1]s", name))
		}
	}
	for _, line := range want {
		if !strings.Contains(stage, line+"\n") {
			t.Errorf("the Dockerfile's last stage lacks %q", line)
		}
	}
	if got := strings.Count(stage, "\n"); got != len(want) {
		t.Errorf("the Dockerfile's last stage has %d instructions, and the image accounts for %d", got, len(want))
	}
}

func TestRefusesUnusableInput(t *testing.T) {
	good := inputs(t)
	for want, opts := range map[string]options{
		"not a Linux binary":   {binary: good.roots},
		"holds no certificate": {binary: good.binary, roots: "main.go"},
		"-ca-roots":            {binary: good.binary, roots: "missing.pem"},
	} {
		if _, err := build(opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
