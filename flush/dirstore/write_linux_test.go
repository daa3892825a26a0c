package dirstore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func TestAFolderThatCannotBeSyncedIsNoError(t *testing.T) {
	const unsyncable = "/proc"
	dir := expect.Must(os.Open(unsyncable))
	defer dir.Close()
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) {
		t.Fatalf("the test needs a folder that answers EINVAL, but %s answers %v", unsyncable, err)
	}
	expect.NoError(t, syncDir(unsyncable))
	if err := syncDir(filepath.Join(t.TempDir(), "gone")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing folder gives %v", err)
	}
}
