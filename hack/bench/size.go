package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// programSize builds the programs in the folder size, which serve the same request.
func programSize(l *lab) error {
	dir, err := os.MkdirTemp("", "lastcall-size")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	megabytes := func(program, tags string) (float64, error) {
		binary := filepath.Join(dir, program+tags)
		build := exec.CommandContext(l.ctx, "go", "build", "-tags="+tags, "-o", binary, "./size/"+program)
		if out, err := build.CombinedOutput(); err != nil {
			return 0, fmt.Errorf("%s: %w\n%s", build, err, out)
		}
		info, err := os.Stat(binary)
		if err != nil {
			return 0, err
		}
		return float64(info.Size()) / 1e6, nil
	}

	bare, err := megabytes("nethttp", "")
	if err != nil {
		return err
	}
	for _, p := range []struct {
		title, program, tags string
		target               *target
	}{
		{"a program on serve", "serve", "", atMost(1.25)},
		{"the same with a queue and -tags nokube", "queue", "nokube", atMost(2)},
		{"the same with a queue and no tag", "queue", "", nil},
	} {
		size, err := megabytes(p.program, p.tags)
		if err != nil {
			return err
		}
		l.add("Size of "+p.title+", times that on net/http", "%.2f", figures{lastcall: size / bare}, p.target)
		l.notes = append(l.notes, fmt.Sprintf("size\t%s\t%.1f MB, and %.1f MB on net/http", p.title, size, bare))
	}
	return nil
}
