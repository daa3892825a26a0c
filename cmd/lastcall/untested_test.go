//go:build linux || darwin

package main

import (
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func (in *invocation) expectUntested(t *testing.T, causes ...string) {
	t.Helper()
	in.expectExit(t, 2)
	r := in.result(t)
	expect.Equal(t, "verdict", r.Verdict, "error")
	expect.Equal(t, "findings", len(r.Findings), 0)
	expectText(t, in.stderr.String(), causes...)
}

func TestItDoesNotPassWhatItDidNotTest(t *testing.T) {
	type untestedCase struct{ args, cause string }
	const ready = "--ready $ADDR/ready --rate 20 "
	each(t, map[string]untestedCase{
		"no such program":        {"-- $DIR/missing", "did not start"},
		"an exit at once":        {"-- true", "stopped before it was sent the signal (exit code 0)"},
		"an exit before it's up": {web + "-- false", "stopped before it was sent the signal (exit code 1)"},
		"an exit during preStop": {"--pre-stop 20 -- sleep 3", "stopped before it was sent the signal"},
		"a crash under traffic":  {ready + "--url $ADDR/crash " + server, "(exit code 4)"},
		"it never listens":       {web + "--start-timeout 1 -- sleep 600", "was not ready within 1s: connection refused"},
		"it is never ready":      {web + "--ready $ADDR/unavailable --start-timeout 5 " + server, "was not ready within 5s: status 503"},
		"a second port is shut":  {web + "--url $RECEIVER --start-timeout 5 " + server, "nothing listened on"},
		"a wrong path":           {"--url $ADDR/missing " + server, "failed before the stop: status 404"},
		"errors before the stop": {ready + "--url $ADDR/unavailable " + server, "failed before the stop: status 503"},
		"no answer ever ends":    {ready + "--url $ADDR/hang --start-timeout 5 " + server, "got a whole answer within 5s"},
		"an unknown certificate": {"--url https://$ADDR " + server + "-tls", "Add --insecure"},
		"no TLS":                 {"--url https://$ADDR " + server, "does not speak TLS"},
		"no work was accepted":   {"--url $ADDR/moved?id={id} --rate 20 --lag 1 --receiver $RECEIVER " + server, "nothing to wait for"},
	}, func(t *testing.T, c untestedCase) {
		whenOnTime(t, func() *invocation { return prepare(t, "check --output json "+c.args) }).expectUntested(t, c.cause)
	})
}

// serveAt plays another process.
func serveAt(t *testing.T, address string) {
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}
	go server.Serve(expect.Must(net.Listen("tcp", address))) //nolint:errcheck // It ends with the test.
	t.Cleanup(func() { server.Close() })
}

func TestAPortThatIsTaken(t *testing.T) {
	for variable, cause := range map[string]string{"ADDR": "another process already listens", "RECEIVER": "the receiver cannot listen"} {
		in := prepare(t, "check --output json "+notified+"-- sh -c", "echo yes >$DIR/started")
		serveAt(t, in.vars[variable])
		in.finish(t).expectUntested(t, cause)
		expect.Equal(t, "the program started", in.read("started"), "")
	}
}

func TestAnotherProcessThatListensLater(t *testing.T) {
	t.Parallel()
	whenOnTime(t, func() *invocation {
		in := prepare(t, "check --output json "+web+"-- sh -c", "trap 'exit 0' TERM; echo yes >$DIR/started"+idle)
		expect.NoError(t, in.Start())
		expect.Eventually(t, "the start", func() bool { return in.read("started") != "" })
		serveAt(t, in.vars["ADDR"])
		return in
	}).expectUntested(t, "it still answers after the program has ended")
}

func TestARateThatWasNotKept(t *testing.T) {
	t.Parallel()
	in := prepare(t, "check --output json --pre-stop 20 --ready $ADDR/ready "+web+server+"-record $DIR/requests")
	expect.NoError(t, in.Start())
	expect.Eventually(t, "traffic", func() bool { return strings.Contains(in.read("requests"), " / ") })
	expect.NoError(t, in.Process.Signal(syscall.SIGSTOP))
	time.Sleep(time.Second)
	expect.NoError(t, in.Process.Signal(syscall.SIGCONT))
	in.finish(t).expectUntested(t, "could not keep the rate", "late")
}

func TestTooFewFileDescriptors(t *testing.T) {
	t.Parallel()
	whenOnTime(t, func() *invocation {
		in := prepare(t, "check --output json --ready $ADDR/ready --url $ADDR/hang "+server)
		in.Path, in.Args = "/bin/sh", append([]string{"sh", "-c", `ulimit -n 64; exec "$@"`, "sh"}, in.Args...)
		return in
	}).expectUntested(t, "could not keep the rate", "too many open files")
}

func TestABadFlagIsRefusedBeforeTheStart(t *testing.T) {
	t.Parallel()
	const secret = "hunter2"
	for args, cause := range map[string]string{
		"--colour":                           "not defined",
		"--rate 0":                           "--rate",
		"--rate NaN":                         "--rate",
		"--rate 1e9":                         "--rate",
		"--lag soon":                         "--lag",
		"--lag -1":                           "negative",
		"--lag 0.1 --rate 1":                 "so short a --lag",
		"--grace-period 0":                   "--grace-period must be above 0",
		"--grace-period 5 --pre-stop 5":      "longer than --pre-stop",
		"--start-timeout 0":                  "--start-timeout",
		"--clients mesh":                     "direct or proxy",
		"--signal STOP":                      "no program can handle",
		"--signal 9":                         "no program can handle",
		"--signal TERMINATE":                 "not a signal",
		"--url ftp://$ADDR/?key=" + secret:   "does not begin with",
		"--url http://:80":                   "needs a host",
		"--url http://127.0.0.1:99999":       "needs a host and a port",
		"--url grpc://127.0.0.1":             "needs a host and a port",
		"--url grpc://$ADDR/my.Service/Call": "only the health service",
		"--url http://a:" + secret + "#x@b":  "--url: it is not a URL",
		"--ready http://a:" + secret + "@[":  "--ready: it is not a URL",
		"--data x":                           "need a --url",
		web + "--method G/T":                 "not a method",
		web + "--header " + secret:           "header 1 is not",
		web + "--data @$DIR/missing":         "no such file",
		web + "--data @/dev/zero":            "larger than 16 MiB",
		web + "--receiver $RECEIVER":         "needs {id}",
		rpc + "--data {id} --receiver 9000":  "needs {id}",
		web + "--data {id} --receiver here":  "a host and a port",
	} {
		in := prepare(t, "check --output json "+args+" -- sh -c", "echo yes >$DIR/started").finish(t)
		in.expectUntested(t, cause)
		expect.Equal(t, "the program started", in.read("started"), "")
		expect.Equal(t, "a secret is shown", strings.Contains(in.stderr.String(), secret), false)
	}
}

func TestAnInterruptLeavesNoProcess(t *testing.T) {
	type moment struct {
		signal os.Signal
		file   string // The signal comes when the program has written it.
	}
	each(t, map[string]moment{
		"Ctrl-C before the stop": {os.Interrupt, "pids"},
		"Ctrl-C during the stop": {os.Interrupt, "stopping"},
		"SIGTERM":                {syscall.SIGTERM, "pids"},
		"the terminal closes":    {syscall.SIGHUP, "pids"},
	}, func(t *testing.T, m moment) {
		in := prepare(t, "check --output json -- sh -c", "trap 'echo yes >$DIR/stopping' TERM; sleep 600 & echo $$ $! >$DIR/pids"+idle)
		expect.NoError(t, in.Start())
		expect.Eventually(t, m.file, func() bool { return in.read(m.file) != "" })
		expect.NoError(t, in.Process.Signal(m.signal))
		in.finish(t).expectUntested(t, "interrupted")
		expectGone(t, in.read("pids"))
	})
}
