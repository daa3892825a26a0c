package dirstore

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

const tempPrefix = ".lastcall-tmp-"

// prepare makes dir and proves that it takes files.
func prepare(dir string) error {
	probe, err := createTemp(dir)
	if err != nil {
		return err
	}
	return cmp.Or(probe.Close(), os.Remove(probe.Name()))
}

func writeAtomically(ctx context.Context, path string, data []byte) error {
	dir := filepath.Dir(path)
	temp, err := createTemp(dir)
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err = cmp.Or(err, temp.Sync(), temp.Close(), ctx.Err()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name()) // or else removeStale will
		return err
	}
	return syncDir(dir)
}

// createTemp makes dir each time, because cleaners of /tmp and the like remove
// a folder that has long been empty.
func createTemp(dir string) (*os.File, error) {
	if err := makeDir(dir); err != nil {
		return nil, err
	}
	return os.CreateTemp(dir, tempPrefix)
}

// makeDir is os.MkdirAll that syncs each name that it adds.
func makeDir(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

// syncDir makes the names in dir durable, where that is possible. Windows and some
// file systems, such as shared folders of virtual machines, cannot sync a folder.
func syncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := f.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
