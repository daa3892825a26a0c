//go:build unix

package dirstore

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/storetest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

const contestedKeys = 200

// roles are what the test binary does as a child process.
var roles = map[string]func(context.Context, *Store){
	"deleter": func(ctx context.Context, s *Store) {
		_, _ = io.Copy(io.Discard, os.Stdin) // the starting gun
		for i := range contestedKeys {
			if err := s.Delete(ctx, "q", strconv.Itoa(i)); !errors.Is(err, flush.ErrNotFound) {
				fmt.Println(i, err)
			}
		}
	},
	"killed before the rename": func(ctx context.Context, s *Store) {
		_ = s.Put(killOnceWritten{ctx, s.dir}, "q", "k", []byte("blob"))
	},
	"out of room": func(ctx context.Context, s *Store) {
		_ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 10, Max: 10})
		fmt.Println(s.Put(ctx, "q", "k", bytes.Repeat([]byte("private"), 100)))
	},
}

// killOnceWritten kills the process when Put consults it with a file on disk.
type killOnceWritten struct {
	context.Context
	dir string
}

func (k killOnceWritten) Err() error {
	if entries, _ := os.ReadDir(k.dir); len(entries) > 0 {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		time.Sleep(time.Minute)
	}
	return nil
}

func TestMain(m *testing.M) {
	role := roles[os.Getenv("DIRSTORE_ROLE")]
	if role == nil {
		os.Exit(m.Run())
	}
	store, err := New(os.Args[1])
	if err != nil {
		panic(err)
	}
	fmt.Println("ready")
	role(context.Background(), store)
}

func child(t *testing.T, role, dir string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], dir)
	cmd.Env = append(os.Environ(), "DIRSTORE_ROLE="+role, "GORACE=atexit_sleep_ms=0")
	return cmd
}

func names(dir string) (found []string) {
	for _, entry := range expect.Must(os.ReadDir(dir)) {
		found = append(found, entry.Name())
	}
	return found
}

func put(t *testing.T, s *Store, queue, key string) {
	t.Helper()
	if err := s.Put(t.Context(), queue, key, []byte("blob")); err != nil {
		t.Fatal(err)
	}
}

func TestConformance(t *testing.T) {
	dir := t.TempDir()
	if err := storetest.Check(t.Context(), expect.Must(New(dir))); err != nil {
		t.Error(err)
	}
	if left := names(dir); len(left) > 0 {
		t.Errorf("files are left: %q", left)
	}
}

// A change here strands what older versions have parked.
func TestStoredFormatAndModes(t *testing.T) {
	root := t.TempDir()
	put(t, expect.Must(New(filepath.Join(root, "a", "b")+"\n")), "alerts", "key-1")

	const file = "a/b/lastcall-deb3e366c077c2288d22ec2434789afa-key-1"
	for path, want := range map[string]os.FileMode{"a": 0o700, "a/b": 0o700, file: 0o600} {
		if got := expect.Must(os.Stat(filepath.Join(root, path))).Mode().Perm(); got != want {
			t.Errorf("%s has mode %v, want %v", path, got, want)
		}
	}
	if got := expect.Must(os.ReadFile(filepath.Join(root, file))); string(got) != "blob" {
		t.Errorf("the file holds %q", got)
	}
}

func TestNewRefusesAnUnusableFolder(t *testing.T) {
	file := expect.Must(os.Create(filepath.Join(t.TempDir(), "file")))
	defer file.Close()
	for dir, want := range map[string]string{" ": "empty", file.Name(): "not a directory", file.Name() + "/sub": "not a directory"} {
		if _, err := New(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("New(%q) = %v, want %q", dir, err, want)
		}
	}
}

func TestRelativeFolderStaysPut(t *testing.T) {
	home := t.TempDir()
	t.Chdir(home)
	store := expect.Must(New("parked"))
	t.Chdir(t.TempDir())
	put(t, store, "q", "k")
	if got := names(filepath.Join(home, "parked")); len(got) != 1 {
		t.Errorf("the folder holds %q", got)
	}
}

func TestFolderRemovedWhileRunning(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "parked")
	store := expect.Must(New(dir))
	if err := os.Remove(dir); err != nil {
		t.Fatal(err)
	}
	if keys := expect.Must(store.List(t.Context(), "q")); len(keys) != 0 {
		t.Errorf("listed %q", keys)
	}
	put(t, store, "q", "k")
	if keys := expect.Must(store.List(t.Context(), "q")); len(keys) != 1 {
		t.Errorf("listed %q", keys)
	}
}

func TestBadKeyIsRefused(t *testing.T) {
	store := expect.Must(New(t.TempDir()))
	for _, key := range []string{"", "x/../y", "A", "-a", "a-", "a\n", strings.Repeat("a", 101)} {
		_, getErr := store.Get(t.Context(), "q", key)
		for _, err := range []error{getErr, store.Put(t.Context(), "q", key, nil), store.Delete(t.Context(), "q", key)} {
			if err == nil || !strings.Contains(err.Error(), "must be 1 to 100") {
				t.Errorf("key %q: got %v", key, err)
			}
		}
	}
}

func TestOneProcessWinsEachDelete(t *testing.T) {
	dir := t.TempDir()
	store := expect.Must(New(dir))
	var want, got []string
	for i := range contestedKeys {
		if err := os.WriteFile(expect.Must(store.path(t.Context(), "q", strconv.Itoa(i))), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		want = append(want, fmt.Sprint(i, " <nil>"))
	}

	var guns []io.Closer
	outputs := map[*exec.Cmd]*bufio.Scanner{}
	for range 3 {
		cmd := child(t, "deleter", dir)
		guns = append(guns, expect.Must(cmd.StdinPipe()))
		outputs[cmd] = bufio.NewScanner(expect.Must(cmd.StdoutPipe()))
		if err := cmd.Start(); err != nil || !outputs[cmd].Scan() {
			t.Fatalf("the child did not start: %v", err)
		}
	}
	for _, gun := range guns {
		gun.Close()
	}
	for cmd, lines := range outputs {
		for lines.Scan() {
			got = append(got, lines.Text())
		}
		if err := cmd.Wait(); err != nil {
			t.Error(err)
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("want one winner for each key, got %q", got)
	}
}

func TestKilledWriterLeavesNothingForLong(t *testing.T) {
	dir := t.TempDir()
	if err := child(t, "killed before the rename", dir).Run(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Fatalf("the child ended with %v", err)
	}
	store := expect.Must(New(dir))
	if keys := expect.Must(store.List(t.Context(), "q")); len(keys) != 0 {
		t.Errorf("an unfinished put is listed: %q", keys)
	}
	if got := names(dir); len(got) != 1 {
		t.Fatalf("a fresh temporary file may have a live writer, but the folder holds %q", got)
	}

	put(t, store, "q", "kept")
	expect.Must(os.Create(filepath.Join(dir, "somebody-elses"))).Close()
	all := names(dir)
	for _, name := range all {
		if err := os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Now().Add(-2*staleAfter)); err != nil {
			t.Fatal(err)
		}
	}
	expect.Must(store.List(t.Context(), "another queue"))
	if got := names(dir); !slices.Equal(got, all[1:]) {
		t.Errorf("the folder holds %q, want %q", got, all[1:])
	}
}

// A limit on file size fails a write half-way, as a full disk does.
func TestFailedWriteStatesTheCauseAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	out := string(expect.Must(child(t, "out of room", dir).Output()))
	if !strings.Contains(out, syscall.EFBIG.Error()) || strings.Contains(out, "privateprivate") {
		t.Errorf("Put returned %q", out)
	}
	if left := names(dir); len(left) > 0 {
		t.Errorf("files are left: %q", left)
	}
}
