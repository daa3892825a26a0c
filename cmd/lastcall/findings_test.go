//go:build linux || darwin

package main

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

const (
	// web has less traffic and a shorter lag than the defaults, so that many checks can run at once.
	web      = "--url http://$ADDR/ --rate 20 --lag 1 "
	rpc      = "--url grpc://$ADDR --rate 20 --lag 1 "
	notified = web + "--data {id} --receiver $RECEIVER "
	server   = "-- $SELF subject http "
	library  = "-- $SELF subject library "
	// idle ends a script that has set its traps.
	idle = "; while :; do sleep 0.1; done"
)

// verdictCase is a program, and exactly the findings that it must get.
type verdictCase struct {
	args, script string // A script is run by sh.
	findings     string // Their ids, in order.
	perhaps      string // One more, which only a connection that is being opened at the signal gets.
	says         string // A part of their messages.
	count        int    // That of the first, if it is certain.
}

var verdictCases = map[string]verdictCase{
	"a safe server, with default flags": {args: "--url http://$ADDR/ -- $SELF subject http -delay 4s"},
	"a safe server with TLS":            {args: "--url https://$ADDR/ --insecure --rate 20 --lag 1 " + server + "-tls"},
	"a redirect is not followed":        {args: "--url $ADDR/moved --rate 20 --lag 1 " + server},
	"Shutdown at the signal":            {args: web + server + "-flaw no-delay", findings: "refused broken"},
	"no handler":                        {args: web + server + "-flaw no-handler", findings: "refused broken unhandled"},
	"only the listener closes early":    {args: web + server + "-flaw stops-listening", findings: "refused", says: "stopped listening"},
	"the same behind a proxy":           {args: web + "--clients proxy " + server + "-flaw stops-listening", findings: "refused"},
	"no Connection: close":              {args: web + server + "-flaw keeps-alive", findings: "broken", says: "not been told"},
	"no Connection: close, and 1 a second": {
		args: "--url $ADDR --rate 1 --lag 1 " + server + "-flaw keeps-alive", findings: "broken"},
	"no Connection: close, and slow answers": {args: "--url $ADDR/slow --rate 20 --lag 1 " + server + "-flaw keeps-alive", findings: "broken"},
	"a safe server with slow answers":        {args: "--url $ADDR/slow --rate 20 --lag 1 " + server},
	"a proxy needs no Connection: close":     {args: web + "--clients proxy " + server + "-flaw keeps-alive"},
	"preStop is enough for a proxy":          {args: web + "--clients proxy --pre-stop 2 " + server + "-flaw no-delay"},
	"preStop is not enough for direct":       {args: web + "--pre-stop 2 " + server + "-flaw no-delay", findings: "broken"},
	"it waits for clients that stay":         {args: web + "--grace-period 3 " + server + "-flaw keeps-alive -delay 1m", findings: "broken killed", says: "still sending"},
	"half an answer":                         {args: web + "--clients proxy " + server + "-flaw cuts-requests", findings: "broken"},
	"nothing is retried":                     {args: web + server + "-flaw drops-one", findings: "broken", count: 1},
	"errors in the stop":                     {args: web + server + "-flaw errors", findings: "status", says: "503"},
	"only the second URL fails":              {args: "--url $ADDR/ready " + web + server + "-flaw errors", findings: "status"},

	"a safe gRPC server":          {args: rpc + "-- $SELF subject grpc"},
	"GracefulStop at the signal":  {args: rpc + "-- $SELF subject grpc -flaw no-delay", findings: "refused", perhaps: "broken"},
	"gRPC exits with no GOAWAY":   {args: rpc + "-- $SELF subject grpc -flaw no-goaway", findings: "broken"},
	"work that is waited for":     {args: notified + server + "-notify later"},
	"one gzip batch at the exit":  {args: web + "--url $ADDR/?id={id} --receiver $RECEIVER " + server + "-notify at-exit"},
	"work that is not waited for": {args: notified + server + "-notify later -flaw drops-work", findings: "lost", says: "did not reach the receiver"},
	"a sender that hangs up":      {args: notified + server + "-notify impatiently", findings: "lost"},
	"no notification at all":      {args: notified + server, findings: "lost", says: "Nothing at all"},

	"lastcall with httpsink": {args: notified + library + "-notify http"},
	"lastcall with Slack":    {args: notified + library + "-notify slack"},
	"lastcall with Telegram": {args: notified + library + "-notify telegram"},
	"lastcall abandons":      {args: web + "--grace-period 7 " + library, findings: "lost", says: `the queue "orders" abandoned`},

	"a clean exit":          {script: "trap 'exit 0' TERM" + idle},
	"the signal's own code": {script: "trap 'exit 143' TERM" + idle},
	"another signal":        {args: "--signal usr1", script: "trap 'exit 0' USR1" + idle},
	"a bad exit code":       {script: "trap 'exit 3' TERM" + idle, findings: "exit-code", says: "exit code 3", count: 1},
	"a crash in the stop":   {script: "trap 'kill -KILL $$' TERM" + idle, findings: "exit-code", says: "SIGKILL"},
	"an ignored signal":     {args: "--grace-period 1", script: "trap '' TERM" + idle, findings: "killed", count: 1},
	"preStop uses the time": {args: "--grace-period 4 --pre-stop 3", script: "trap 'sleep 2; exit 0' TERM" + idle, findings: "killed"},
	"the signal ends it":    {args: "-- sleep 600", findings: "unhandled", says: "SIGTERM itself", count: 1},
	"a shell in front":      {script: "sleep 600; true", findings: "orphan unhandled", says: "sleep", count: 1},
	"children left behind":  {script: "trap 'exit 0' TERM; sleep 600 & sleep 600 & wait", findings: "orphan", count: 2},
	"children waited for":   {script: "trap 'kill $!; wait; exit 0' TERM; sleep 600 & wait"},
	"a report with something unprotected": {
		script: `trap 'exit 0' TERM; echo '{"lastcall":1,"outcome":"finished","unprotected":[{"kind":"goroutine","name":"main.notify","count":20},` +
			`{"kind":"port","name":"9090"}]}' >$LASTCALL_TERMINATION_LOG` + idle,
		findings: "unprotected", says: "goroutine main.notify (20 times), port 9090", count: 21},
	"a report that has lost its queues": {
		script:   `trap 'exit 0' TERM; echo '{"lastcall":1,"outcome":"abandoned","omitted":1}' >$LASTCALL_TERMINATION_LOG` + idle,
		findings: "lost", count: 1},
}

func (c verdictCase) prepare(t *testing.T) *invocation {
	if c.script != "" {
		return prepare(t, "check --output json "+c.args, "--", "sh", "-c", c.script)
	}
	return prepare(t, "check --output json "+c.args)
}

func (c verdictCase) check(t *testing.T, in *invocation) {
	r := in.result(t)
	var ids, messages []string
	verdict, code, failedRequests := "pass", 0, 0
	for _, f := range r.Findings {
		ids, messages = append(ids, f.ID), append(messages, f.Message)
		severity := "warning"
		if f.ID != "unhandled" && f.ID != "unprotected" {
			severity, verdict, code = "error", "fail", 1
		}
		if slices.Contains([]string{"refused", "broken", "status"}, f.ID) {
			failedRequests += f.Count
		}
		expect.Equal(t, "severity of "+f.ID, f.Severity, severity)
		if f.Count < 1 || f.Message == "" || f.Fix == "" {
			t.Errorf("the finding is not whole: %+v", f)
		}
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return id == c.perhaps })
	expect.Equal(t, "findings", strings.Join(ids, " "), c.findings)
	expectText(t, strings.Join(messages, "\n"), c.says)
	if c.count > 0 && len(ids) > 0 {
		expect.Equal(t, "count", r.Findings[0].Count, c.count)
	}
	expect.Equal(t, "verdict", r.Verdict, verdict)
	expect.Equal(t, "failed requests", r.Requests.Failed, failedRequests)
	expect.Equal(t, "some requests passed", r.Requests.Sent > r.Requests.Failed, strings.Contains(c.args, "--url"))
	in.expectExit(t, code)
}

func TestFindings(t *testing.T) {
	each(t, verdictCases, func(t *testing.T, c verdictCase) {
		c.check(t, whenOnTime(t, func() *invocation { return c.prepare(t) }))
	})
}

var agree = flag.Int("agree", 0, "run each case of TestFindings this many times, with a free machine and with one core busy")

// TestRunsAgree gives no run a second try.
func TestRunsAgree(t *testing.T) {
	if *agree == 0 {
		t.Skip("It takes long. Run it with -agree 20 -timeout 1h.")
	}
	runs := map[string]verdictCase{}
	for name, c := range verdictCases {
		for i := range *agree {
			runs[fmt.Sprint(name, " ", i+1)] = c
		}
	}
	runAll := func(t *testing.T) {
		each(t, runs, func(t *testing.T, c verdictCase) { c.check(t, c.prepare(t).finish(t)) })
	}
	t.Run("free", runAll)
	t.Run("one core busy", func(t *testing.T) {
		go func() {
			for t.Context().Err() == nil { //nolint:revive // The empty loop is the load.
			}
		}()
		runAll(t)
	})
}
