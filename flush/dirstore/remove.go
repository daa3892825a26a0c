package dirstore

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
)

const (
	// staleAfter is far longer than a queue waits for a Put. Should the writer
	// be alive after all, its rename fails, so it confirms nothing that is gone.
	staleAfter = time.Minute

	// A deleted file has the time of the delete in its name, since a rename keeps
	// the file's own time. It is left to its process for so long that the clocks
	// of two hosts may differ.
	deletedName       = ".lastcall-deleted-%d-%s"
	deletedStaleAfter = 24 * time.Hour
)

// remove returns nil only to the one caller that took the file away.
//
// NFS repeats a request whose reply was lost, and then answers "no such file" to
// the caller that has won. After an unlink, nothing shows who that was. So the
// file first moves to a name that only this call uses.
func (s *Store) remove(path string) error {
	own := filepath.Join(s.dir, fmt.Sprintf(deletedName, time.Now().Unix(), rand.Text()))
	if renameErr := s.rename(path, own); renameErr != nil {
		switch _, err := os.Lstat(own); {
		case err == nil: // The rename has worked after all.
		case !errors.Is(err, fs.ErrNotExist):
			return err
		case errors.Is(renameErr, fs.ErrNotExist):
			return flush.ErrNotFound
		default:
			// A full disk can refuse a new name, and only a delete makes room. "No such
			// file" is an ordinary error here, because it does not say who has won.
			return os.Remove(path)
		}
	}
	_ = os.Remove(own) // or else removeStale will
	return nil
}

// removeStale removes the files among entries that a killed process has left.
func removeStale(dir string, entries []fs.DirEntry) {
	for _, entry := range entries {
		if isStale(entry) {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // the next List tries again
		}
	}
}

func isStale(entry fs.DirEntry) bool {
	if strings.HasPrefix(entry.Name(), tempPrefix) {
		info, err := entry.Info()
		return err == nil && time.Since(info.ModTime()) > staleAfter
	}
	if !strings.HasPrefix(entry.Name(), ".") {
		return false
	}
	var deleted int64
	_, err := fmt.Sscanf(entry.Name(), deletedName, &deleted, new(string))
	return err == nil && time.Since(time.Unix(deleted, 0)) > deletedStaleAfter
}
