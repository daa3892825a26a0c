//go:build linux || darwin

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// The test binary also plays the command and the program under test, so the race
// detector sees them too.
const roleVar = "CHECK_TEST_CHILD"

func TestMain(m *testing.M) {
	switch {
	case os.Getenv(roleVar) == "":
		os.Exit(m.Run())
	case len(os.Args) > 1 && os.Args[1] == "subject":
		runSubject(os.Args[2:])
	default:
		main()
	}
}

var self = expect.Must(os.Executable())

// atOnce limits the checks that run together. They mostly sleep, so it is above what
// t.Parallel allows on two cores.
const atOnce = 10

// each runs test as a subtest for every case.
func each[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	var all sync.WaitGroup
	room := make(chan struct{}, atOnce)
	for name, c := range cases {
		room <- struct{}{}
		all.Go(func() {
			defer func() { <-room }()
			t.Run(name, func(t *testing.T) { test(t, c) })
		})
	}
	all.Wait()
}

var portsUsed atomic.Int32

// freeAddress returns a port below those that the system gives to outgoing connections,
// of which the checks make thousands.
func freeAddress() string {
	for {
		address := fmt.Sprint("127.0.0.1:", 20000+(firstPort+int(portsUsed.Add(1)))%12000)
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			return address
		}
	}
}

var firstPort = rand.IntN(12000)

// invocation is one run of the command.
type invocation struct {
	*exec.Cmd
	vars           map[string]string
	stdout, stderr bytes.Buffer
}

// prepare splits line at spaces, and adds the further arguments whole. In all of them,
// and in the program's environment, $ADDR and $RECEIVER are free addresses, $DIR is an
// empty directory, and $SELF is the test binary.
func prepare(tb testing.TB, line string, further ...string) *invocation {
	in := &invocation{vars: map[string]string{"ADDR": freeAddress(), "RECEIVER": freeAddress(), "DIR": tb.TempDir(), "SELF": self}}
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "LASTCALL_") })
	env = append(env, roleVar+"=1", "GORACE=atexit_sleep_ms=0")
	var pairs, args []string
	for name, value := range in.vars {
		env, pairs = append(env, name+"="+value), append(pairs, "$"+name, value)
	}
	for _, arg := range append(strings.Fields(line), further...) {
		args = append(args, strings.NewReplacer(pairs...).Replace(arg))
	}
	in.Cmd = exec.CommandContext(tb.Context(), self, args...)
	in.Cancel = func() error { return in.Process.Signal(syscall.SIGTERM) }
	in.Env, in.Stdout, in.Stderr = env, &in.stdout, &in.stderr
	return in
}

func (in *invocation) path(name string) string { return filepath.Join(in.vars["DIR"], name) }

func (in *invocation) read(name string) string {
	text, _ := os.ReadFile(in.path(name))
	return string(text)
}

// finish starts the command if need be, and waits for it.
func (in *invocation) finish(tb testing.TB) *invocation {
	tb.Helper()
	if in.Process == nil {
		expect.NoError(tb, in.Start())
	}
	if err := in.Wait(); !errors.As(err, new(*exec.ExitError)) {
		expect.NoError(tb, err)
	}
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Logf("%q\nstdout:\n%s\nstderr:\n%s", in.Args[1:], &in.stdout, &in.stderr)
		}
	})
	return in
}

// whenOnTime runs what prepare returns. If the machine stalled the command, which then
// rightly gives no verdict, it tries twice more.
func whenOnTime(t *testing.T, prepare func() *invocation) *invocation {
	t.Helper()
	for tries := 1; ; tries++ {
		in := prepare().finish(t)
		if tries == 3 || !strings.Contains(in.stderr.String(), "a request was") {
			return in
		}
		t.Log("The machine stalled:", &in.stderr)
	}
}

func (in *invocation) expectExit(tb testing.TB, code int) {
	tb.Helper()
	expect.Equal(tb, "exit code", in.ProcessState.ExitCode(), code)
}

// result has the documented fields, and no others.
type result struct {
	Verdict  string
	Requests struct{ Sent, Failed int }
	Findings []struct {
		ID, Severity, Message, Fix string
		Count                      int
	}
}

func (in *invocation) result(tb testing.TB) result {
	tb.Helper()
	var r result
	decoder := json.NewDecoder(bytes.NewReader(in.stdout.Bytes()))
	decoder.DisallowUnknownFields()
	expect.NoError(tb, decoder.Decode(&r))
	if decoder.More() || r.Findings == nil {
		tb.Error("standard output is not one object with a list of findings")
	}
	return r
}

func expectText(tb testing.TB, text string, parts ...string) {
	tb.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			tb.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// expectGone checks that the processes whose ids are in text have ended.
func expectGone(t *testing.T, text string) {
	t.Helper()
	if strings.TrimSpace(text) == "" {
		t.Fatal("the program named no process")
	}
	for word := range strings.FieldsSeq(text) {
		pid := expect.Must(strconv.Atoi(word))
		expect.Eventually(t, "the end of process "+word, func() bool { return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) })
	}
}
