//go:build unix

package dirstore

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/storetest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// NFS sends a request again if its reply was lost, and returns the second answer.
func TestConformanceWhenEveryRenameIsRepeated(t *testing.T) {
	store := expect.Must(New(t.TempDir()))
	store.rename = func(from, to string) error {
		_ = os.Rename(from, to)
		return os.Rename(from, to)
	}
	expect.NoError(t, storetest.Check(t.Context(), store))
	expect.Equal(t, "files left", len(names(store.dir)), 0)
}

func TestADeleteWorksOnAFullDisk(t *testing.T) {
	store := expect.Must(New(t.TempDir()))
	put(t, store, "q", "k")
	store.rename = func(string, string) error { return syscall.ENOSPC }
	expect.NoError(t, store.Delete(t.Context(), "q", "k"))
	expect.Equal(t, "files left", len(names(store.dir)), 0)
	if err := store.Delete(t.Context(), "q", "k"); err == nil || errors.Is(err, flush.ErrNotFound) {
		t.Errorf("an unlink cannot tell who has won, but got %v", err)
	}
}

func TestADeleteThatStopsHalfWayLeavesNothingForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := expect.Must(New(t.TempDir()))
		put(t, store, "q", "k")
		store.rename = func(from, to string) error {
			expect.NoError(t, os.Rename(from, to))
			for _, want := range []int{1, 1, 0} {
				expect.Equal(t, "keys", len(expect.Must(store.List(t.Context(), "q"))), 0)
				expect.Equal(t, "files", len(names(store.dir)), want)
				time.Sleep(deletedStaleAfter * 2 / 3)
			}
			return nil
		}
		expect.NoError(t, store.Delete(t.Context(), "q", "k"))
	})
}
