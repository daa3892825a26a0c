//go:build linux || darwin

package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func TestItLinksNothingOfKubernetes(t *testing.T) {
	for _, system := range []string{"linux", "darwin"} {
		list := exec.CommandContext(t.Context(), "go", "list", "-deps", ".")
		list.Env = append(os.Environ(), "GOOS="+system)
		output, err := list.Output()
		expect.NoError(t, err)
		expectText(t, string(output), "cmd/internal/check")
		if found := regexp.MustCompile(`(?m)^.*k8s\.io/.*$`).FindString(string(output)); found != "" {
			t.Errorf("on %s it links %s", system, found)
		}
	}
}

func TestHelpAndVersion(t *testing.T) {
	for line, begins := range map[string]string{
		"--help": "Check a service:\n  lastcall check", "check -h": "Check a service:", "--version": "lastcall ", "check --version": "lastcall ",
	} {
		in := prepare(t, line).finish(t)
		in.expectExit(t, 0)
		expect.Equal(t, line+" begins with "+begins, strings.HasPrefix(in.stdout.String(), begins), true)
	}
	for line, cause := range map[string]string{
		"": "Usage:", "chek": "not a command", "check": "no program was given", "check --output yaml -- true": "text or json",
	} {
		in := prepare(t, line).finish(t)
		in.expectExit(t, 2)
		expectText(t, in.stderr.String(), cause)
	}
}

func TestPlainOutput(t *testing.T) {
	type outputCase struct {
		args         string
		script       []string
		has, hasNone []string
	}
	each(t, map[string]outputCase{
		"a Go program that fails": {
			args: web + server + "-flaw no-delay",
			has: []string{"| the subject listens", "0.00s  Pod deleted", "s  SIGTERM", "s  exit code 0", "1.00s  endpoint removed",
				"error: refused (", "Fix: Keep accepting", "serve.HTTP", "\nFAIL: 2 errors, 0 warnings."},
		},
		"a Go program that passes": {args: web + server, has: []string{"\nPASS: 0 errors, 0 warnings. 0 of "}, hasNone: []string{"the subject listens"}},
		"another language": {
			args:    "--grace-period 1 -- sh -c",
			script:  []string{`trap '' TERM; i=0; while [ $i -lt 5000 ]; do i=$((i+1)); printf '\033[31mline %s.\r\n' $i; done` + idle},
			has:     []string{"| line 5000.\n", "error: killed (1)", "only the signal and the exit were checked"},
			hasNone: []string{"line 4900.", "lastcall", "serve."},
		},
	}, func(t *testing.T, c outputCase) {
		in := whenOnTime(t, func() *invocation { return prepare(t, "check "+c.args, c.script...) })
		expectText(t, in.stdout.String(), c.has...)
		expectText(t, in.stderr.String(), "Sent SIGTERM. Waiting up to")
		for _, part := range append(c.hasNone, "\x1b", "\r") {
			expect.Equal(t, fmt.Sprintf("the output has %q", part), strings.Contains(in.stdout.String()+in.stderr.String(), part), false)
		}
	})
}

func TestTheRequestIsWhatTheFlagsSay(t *testing.T) {
	t.Parallel()
	in := whenOnTime(t, func() *invocation {
		in := prepare(t, "check --url http://$ADDR/orders/{id}?a=b --rate 20 --lag 1 --method put --data @- --header @$DIR/headers --header",
			"Host: shop.test", "--", "$SELF", "subject", "http", "-record", "$DIR/requests")
		in.Stdin = strings.NewReader("{\r\n\"id\":\"{id}\"}\r\n")
		expect.NoError(t, os.WriteFile(in.path("headers"), []byte("content-type: application/json\r\nX-Token: a:b\r\n"), 0o600))
		return in
	})
	in.expectExit(t, 0)
	form := regexp.MustCompile(`^PUT shop\.test /orders/([a-z0-9]+)\?a=b \["application/json"\] \["a:b"\] \{"id":"([a-z0-9]+)"\}\n$`)
	ids := map[string]bool{}
	for line := range strings.Lines(in.read("requests")) {
		match := form.FindStringSubmatch(line)
		if match == nil || match[1] != match[2] || ids[match[1]] {
			t.Fatalf("the request is wrong, or its id is not new: %s", line)
		}
		ids[match[1]] = true
	}
	// One of them asked whether the program was ready.
	expectText(t, in.stdout.String(), fmt.Sprintf("0 of %d requests failed", len(ids)-1))
}

func TestWhatAProgramThatUsesLastcallIsTold(t *testing.T) {
	type envCase struct{ args, env, want string }
	each(t, map[string]envCase{
		"by default":        {want: "30s 5s"},
		"after preStop":     {args: "--grace-period 20 --pre-stop 1", want: "19s 4s"},
		"in a short time":   {args: "--grace-period 7", want: "7s 3s"},
		"if one is set":     {env: "LASTCALL_GRACE_PERIOD=7", want: "7 3s"},
		"if they are set":   {env: "LASTCALL_GRACE_PERIOD=7 LASTCALL_DRAIN_DELAY=0", want: "7 0"},
		"if they are blank": {env: "LASTCALL_GRACE_PERIOD= LASTCALL_DRAIN_DELAY=", want: "30s 5s"},
	}, func(t *testing.T, c envCase) {
		in := prepare(t, "check "+c.args+" -- sh -c", "echo $LASTCALL_GRACE_PERIOD $LASTCALL_DRAIN_DELAY >$DIR/env; exec sleep 600")
		in.Env = append(in.Env, strings.Fields(c.env)...)
		in.finish(t).expectExit(t, 0)
		expect.Equal(t, "the grace period and the drain delay", in.read("env"), c.want+"\n")
	})
}

func TestAReportFileOfTheUsersOwn(t *testing.T) {
	const report = `{"lastcall":1,"outcome":"abandoned"}`
	type fileCase struct {
		script string
		code   int
	}
	each(t, map[string]fileCase{
		"is read":                   {"echo '" + report + "' >$DIR/report", 1},
		"is ignored if it is stale": {"true", 0},
		"may hold something else":   {"echo goodbye >$DIR/report", 0},
	}, func(t *testing.T, c fileCase) {
		in := prepare(t, "check -- sh -c", "trap 'exit 0' TERM; sleep 1; "+c.script+idle)
		in.Env = append(in.Env, "LASTCALL_TERMINATION_LOG="+in.path("report"))
		expect.NoError(t, os.WriteFile(in.path("report"), []byte(report), 0o600))
		in.finish(t).expectExit(t, c.code)
	})
}

func TestOnlyTheFirstProcessGetsTheSignalAndAllAreKilled(t *testing.T) {
	t.Parallel()
	const child = `sh -c "trap 'echo yes >$DIR/signalled' TERM` + idle + `" & `
	in := prepare(t, "check --grace-period 1 -- sh -c", child+"trap '' TERM; echo $$ $! >$DIR/pids"+idle).finish(t)
	in.expectExit(t, 1)
	expect.Equal(t, "the child got the signal", in.read("signalled"), "")
	expectGone(t, in.read("pids"))
}

func TestABackgroundJobOfTheCallingShellIsLeftAlone(t *testing.T) {
	t.Parallel()
	in := prepare(t, "check -- sleep 600")
	in.Path, in.Args = "/bin/sh", append([]string{"sh", "-c", `sleep 60 >/dev/null 2>&1 & echo $! >"$DIR/job"; exec "$@"`, "sh"}, in.Args...)
	in.finish(t).expectExit(t, 0)
	expect.NoError(t, syscall.Kill(expect.Must(strconv.Atoi(strings.TrimSpace(in.read("job")))), syscall.SIGKILL))
}
