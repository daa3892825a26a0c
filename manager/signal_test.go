package manager_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/manager"
)

// childVar makes the test binary an operator.
const childVar = "MANAGER_TEST_CHILD"

// runChild runs a manager whose hook, which ignores its context, ends when
// standard input does. It prints each step.
func runChild(grace string) int {
	os.Setenv("LASTCALL_GRACE_PERIOD", grace)
	opts := ctrl.Options{}
	opts.Metrics.BindAddress = "0"
	mgr, err := manager.New(inMemory(hangingAPI), opts, manager.Options{})
	if err == nil {
		err = mgr.Add(hook("patient", func(context.Context) error {
			fmt.Println("hook")
			_, err := io.Copy(io.Discard, os.Stdin)
			return err
		}))
	}
	if err == nil {
		signal := manager.SetupSignalHandler()
		fmt.Println("ready")
		err = mgr.Start(signal)
	}
	if fmt.Println(err); err != nil {
		return 1
	}
	return 0
}

type child struct {
	*exec.Cmd
	t              *testing.T
	stdin          io.Closer
	lines          *bufio.Scanner
	terminationLog string
}

// stoppingChild returns a child whose hook the signal has started.
func stoppingChild(t *testing.T, grace string, signal os.Signal) *child {
	c := readyChild(t, grace)
	expect.NoError(t, c.Process.Signal(signal))
	c.prints("hook")
	return c
}

func readyChild(t *testing.T, grace string) *child {
	c := &child{Cmd: exec.CommandContext(t.Context(), os.Args[0]), t: t, terminationLog: filepath.Join(t.TempDir(), "log")}
	c.Env = append(os.Environ(), childVar+"="+grace, "LASTCALL_TERMINATION_LOG="+c.terminationLog, "GORACE=atexit_sleep_ms=0")
	c.Stderr = os.Stderr
	stdout, err := c.StdoutPipe()
	expect.NoError(t, err)
	c.stdin, err = c.StdinPipe()
	expect.NoError(t, err)
	expect.NoError(t, c.Start())
	c.lines = bufio.NewScanner(stdout)
	c.prints("ready")
	return c
}

func (c *child) prints(want string) {
	c.t.Helper()
	if !c.lines.Scan() || !strings.Contains(c.lines.Text(), want) {
		c.t.Fatalf("the child printed %q, want %q", c.lines.Text(), want)
	}
}

func (c *child) reports(outcome manager.Outcome) bool {
	report, _ := os.ReadFile(c.terminationLog)
	return strings.HasPrefix(string(report), `{"lastcall":1,"outcome":"`+string(outcome))
}

func (c *child) exitsWith(code int) {
	c.t.Helper()
	if err := c.Wait(); c.ProcessState.ExitCode() != code {
		c.t.Errorf("the child ended with %v, want code %d", err, code)
	}
}

func TestRepeatedSIGTERMIsHarmless(t *testing.T) {
	c := stoppingChild(t, "1h", syscall.SIGTERM)
	for _, signal := range []os.Signal{syscall.SIGTERM, os.Interrupt, syscall.SIGTERM} {
		expect.NoError(t, c.Process.Signal(signal))
	}
	expect.NoError(t, c.stdin.Close())
	c.prints("<nil>")
	if c.exitsWith(0); !c.reports(manager.OutcomeFinished) {
		t.Error("there is no report of a clean stop")
	}
}

func TestSecondCtrlCExits130(t *testing.T) {
	c := stoppingChild(t, "1h", os.Interrupt)
	expect.NoError(t, c.Process.Signal(os.Interrupt))
	c.exitsWith(130)
}

func TestProcessLeavesAHungHookBehind(t *testing.T) {
	c := stoppingChild(t, "500ms", syscall.SIGTERM)
	c.prints(`hook "patient" did not finish within 375ms`)
	if c.exitsWith(1); !c.reports(manager.OutcomeOverran) {
		t.Error("there is no report of the overrun")
	}
}

func TestSIGKILLLeavesEvidence(t *testing.T) {
	c := stoppingChild(t, "1h", syscall.SIGTERM)
	expect.Eventually(t, "the first report", func() bool { return c.reports(manager.OutcomeStopping) })
	expect.NoError(t, c.Process.Kill())
	if c.exitsWith(-1); !c.reports(manager.OutcomeStopping) {
		t.Error("the report is gone")
	}
}

func TestSIGHUPIsHarmlessOnlyTogetherWithTheSignal(t *testing.T) {
	// Under nohup the child would inherit an ignored SIGHUP. It does not inherit a handler.
	_, stop := signal.NotifyContext(t.Context(), syscall.SIGHUP)
	defer stop()
	for _, signals := range [][]os.Signal{{syscall.SIGTERM, syscall.SIGHUP}, {syscall.SIGHUP}} {
		c := readyChild(t, "1h")
		for _, signal := range signals {
			expect.NoError(t, c.Process.Signal(signal))
		}
		if len(signals) == 1 {
			c.exitsWith(-1)
			continue
		}
		c.prints("hook")
		expect.NoError(t, errors.Join(c.Process.Signal(syscall.SIGHUP), c.stdin.Close()))
		c.prints("<nil>")
		c.exitsWith(0)
	}
}
