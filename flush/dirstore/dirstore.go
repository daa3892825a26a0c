// Package dirstore parks a queue's undelivered messages in a folder, for Docker
// and bare servers. The folder must outlive the process: in a container, mount
// a volume there. Several queues and processes may share it.
package dirstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/blobname"
)

// maxFileBytes is a little more than [flush.Store] allows a blob.
const maxFileBytes = 1 << 20

// Store is a [flush.Store] that keeps each blob in a file of mode 0600. It
// leaves the folder's other files alone.
type Store struct {
	dir    string
	rename func(from, to string) error // os.Rename, for a delete
}

var _ flush.Store = (*Store)(nil)

// New returns a store in dir, which it creates with mode 0700 if need be. A
// folder that cannot be written to is an error now rather than at shutdown.
func New(dir string) (*Store, error) {
	dir = strings.TrimSpace(dir)
	if dir == "" {
		return nil, errors.New("dirstore: the folder's name is empty")
	}
	abs, err := filepath.Abs(dir)
	if err == nil {
		err = prepare(abs)
	}
	if err != nil {
		return nil, fmt.Errorf("dirstore: cannot use the folder %q: %w", dir, err)
	}
	return &Store{abs, os.Rename}, nil
}

// Put returns once the file and its name are synced to disk.
func (s *Store) Put(ctx context.Context, queue, key string, blob []byte) error {
	path, err := s.path(ctx, queue, key)
	if err == nil {
		err = writeAtomically(ctx, path, blob)
	}
	return wrap(err)
}

// List returns the queue's keys. It also removes the temporary files of
// processes that were killed.
func (s *Store) List(ctx context.Context, queue string) ([]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, wrap(err)
	}
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // Put makes the folder again
		return nil, wrap(err)
	}
	removeStale(s.dir, entries)
	var keys []string
	id := blobname.Of(queue)
	for _, entry := range entries {
		if key, ok := id.Key(entry.Name()); ok && entry.Type().IsRegular() {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// Get returns a blob, or [flush.ErrNotFound]. A file that is too large to be a blob
// is an error, and is not read.
func (s *Store) Get(ctx context.Context, queue, key string) ([]byte, error) {
	path, err := s.path(ctx, queue, key)
	if err != nil {
		return nil, wrap(err)
	}
	blob, err := readBlob(path)
	return blob, wrap(missing(err))
}

// Delete removes a blob, or returns [flush.ErrNotFound]. The file system picks
// the winner among processes, also over NFS. A delete is not synced, so a power
// cut can bring back messages that were delivered.
func (s *Store) Delete(ctx context.Context, queue, key string) error {
	path, err := s.path(ctx, queue, key)
	if err == nil {
		err = s.remove(path)
	}
	return wrap(err)
}

func (s *Store) path(ctx context.Context, queue, key string) (string, error) {
	name, err := blobname.Of(queue).Name(key)
	if err != nil {
		return "", err
	}
	return filepath.Join(s.dir, name), ctx.Err()
}

func readBlob(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() > maxFileBytes {
		return nil, fmt.Errorf("%s is damaged: it has %d bytes, and a blob has at most %d", path, info.Size(), maxFileBytes)
	}
	blob := make([]byte, info.Size())
	if _, err := io.ReadFull(f, blob); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return blob, nil
}

func missing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return flush.ErrNotFound
	}
	return err
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("dirstore: %w", err)
}
