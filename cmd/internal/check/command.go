//go:build linux || darwin

// Package check is the command "lastcall check". It starts a program, stops it
// under traffic as Kubernetes would, and says what went wrong.
//
// [trial.run] holds the order of events, and [judge] turns what it saw into
// findings. The package takes over the children of its process, so one process
// runs one check.
package check

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
)

// ExitUntested is the exit code of a check that could not test the program.
const ExitUntested = 2

// Usage is the text of --help.
const Usage = `Check a service:
  lastcall check --url http://127.0.0.1:8080/ -- node server.js

Check an operator's webhook:
  lastcall check --url https://127.0.0.1:9443/validate --insecure \
    --header 'Content-Type: application/json' --data @review.json -- bin/manager

Usage: lastcall check [flags] -- COMMAND [ARG...]
       lastcall --version

It starts COMMAND, stops it under traffic as Kubernetes would, and says what
went wrong. A duration is 30 or 30s.

Traffic:
  --url URL            http://, https:// or grpc://host:port; may be repeated.
                       With none, only the signal and the exit are checked
  --method METHOD      default GET, or POST with --data
  --header 'A: b'      may be repeated; @file reads one from each line
  --data TEXT          the body, or @file. {id} here or in a URL becomes a
                       unique word
  --insecure           accept any TLS certificate
  --rate N             requests a second for each URL (default 100)
  --clients KIND       direct: clients use a connection until told to close it,
                       as through a ClusterIP or from the API server (default)
                       proxy: all requests end with the lag, as behind an ingress
  --receiver ADDRESS   play the destination of the program's notifications
                       there. Each {id} that got a 2xx must arrive

The start:
  --ready URL          the readiness URL (default: the first --url)
  --start-timeout D    how long the start may take (default 60s)

The stop:
  --lag D              how long after the deletion new connections still come
                       (default 2s)
  --pre-stop D         the length of a preStop sleep (default 0)
  --grace-period D     from the deletion to SIGKILL (default 30s)
  --signal NAME        the stop signal (default TERM)

The result:
  --output FORMAT      text (default) or json

Exit codes: 0, no error was found; 1, one was; 2, it could not test.
`

type verdict string

const (
	pass     verdict = "pass"
	fail     verdict = "fail"
	untested verdict = "error"
)

var exitCodes = map[verdict]int{pass: 0, fail: 1, untested: ExitUntested}

// result is what --output json writes.
type result struct {
	Verdict  verdict   `json:"verdict"`
	Requests requests  `json:"requests"`
	Findings []finding `json:"findings"`
}

type requests struct {
	Sent   int `json:"sent"`
	Failed int `json:"failed"`
}

// Main runs the check that args describe, and returns its exit code. When ctx ends,
// it kills the program and gives up.
func Main(ctx context.Context, args []string, version string) int {
	var f flags
	err := f.parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(Usage)
		return 0
	case f.version:
		fmt.Println("lastcall", version)
		return 0
	}
	var opts options
	if err == nil {
		opts, err = f.options()
	}
	var seen observations
	if err == nil {
		seen, err = observe(ctx, opts, &progress{screen: screenOf(os.Stderr)})
	}

	r := result{Verdict: untested, Requests: seen.traffic.total(), Findings: []finding{}}
	if err == nil {
		r.Verdict, r.Findings = pass, judge(opts, seen)
		if slices.ContainsFunc(r.Findings, func(f finding) bool { return f.Severity == severityError }) {
			r.Verdict = fail
		}
	}

	text := screenOf(os.Stdout)
	if f.wantsJSON() || err != nil {
		text = screenOf(os.Stderr)
	}
	if r.Verdict != pass {
		text.programOutput(seen.output)
	}
	switch {
	case err != nil:
		text.untested(err)
	case !f.wantsJSON():
		text.result(opts, seen, r)
	}
	if f.wantsJSON() {
		if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
			text.untested(err)
			return ExitUntested
		}
	}
	return exitCodes[r.Verdict]
}
