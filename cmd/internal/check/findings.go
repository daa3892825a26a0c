//go:build linux || darwin

package check

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

type findingID string

const (
	refused     findingID = "refused"
	broken      findingID = "broken"
	badStatus   findingID = "status"
	killed      findingID = "killed"
	exitCode    findingID = "exit-code"
	orphan      findingID = "orphan"
	lost        findingID = "lost"
	unhandled   findingID = "unhandled"
	unprotected findingID = "unprotected"
)

type severity string

const (
	severityError   severity = "error"
	severityWarning severity = "warning"
)

type finding struct {
	ID       findingID `json:"id"`
	Severity severity  `json:"severity"`
	Count    int       `json:"count"`
	Message  string    `json:"message"`
	Fix      string    `json:"fix"`
}

// rule is one kind of finding.
type rule struct {
	id       findingID
	severity severity
	// find returns how often the thing happened, which may be 0, and what it was.
	find func(options, observations) (count int, message string)
	// fix is true in any language. Only a Go program is told goFix as well.
	fix, goFix string
}

var rules = []rule{
	{refused, severityError, findRefused,
		"Keep accepting connections for some seconds after the signal, or give the Pod a preStop sleep (try --pre-stop 5).",
		"With lastcall, serve.HTTP, serve.GRPC and webhookserver.New accept until the drain delay ends."},
	{broken, severityError, findBroken,
		`After the signal, answer with "Connection: close" (in gRPC, send GOAWAY) for some seconds before you close any connection. Exit only when every request is answered.`,
		"With lastcall, serve.HTTP, serve.GRPC and webhookserver.New do this."},
	{badStatus, severityError, findStatus,
		"Answer as usual during the stop. Only the readiness URL may fail: give it as --ready, not as --url. Close what requests need, such as a database, after the last one.",
		"With lastcall, close it in a flush.AfterDrain hook."},
	{killed, severityError, findKilled,
		"Make the program exit on the signal, and give its cleanup a time limit below the grace period. If it needs longer, raise terminationGracePeriodSeconds.",
		"With lastcall, serve.Run and manager.New keep such a limit, and name what overran."},
	{exitCode, severityError, findExitCode,
		"Look in the program's output for what failed, and exit with 0 after a clean stop.", ""},
	{orphan, severityError, findOrphans,
		`Make the server the first process: in a script, start it with "exec". Or pass the signal on, and wait for each child.`, ""},
	{lost, severityError, findLost,
		"Before the exit, wait for the work that goes on after an answer. Or save the work before you answer.",
		"With lastcall, start it with flush.Go, or send it through a flush.Queue, which can save it in a store."},
	{unhandled, severityWarning, findUnhandled,
		"Handle the signal: finish the work that has begun, and then exit with 0.",
		"With lastcall, pass serve.Signal() to serve.Run, or manager.SetupSignalHandler() to Start."},
	{unprotected, severityWarning, findUnprotected,
		"End such a goroutine with its context, start it from main, or use flush.Go. Give such a port's server to serve.HTTP, serve.GRPC or serve.Custom.", ""},
}

// judge returns the findings, errors first.
func judge(opts options, seen observations) []finding {
	findings := []finding{}
	for _, r := range rules {
		count, message := r.find(opts, seen)
		if count == 0 {
			continue
		}
		f := finding{r.id, r.severity, count, printable(message), r.fix}
		if seen.isGo && r.goFix != "" {
			f.Fix += " " + r.goFix
		}
		findings = append(findings, f)
	}
	return findings
}

func findRefused(opts options, seen observations) (int, string) {
	f := seen.traffic.failures[refused]
	return f.count, fmt.Sprintf("The program stopped listening too early: new connections come for %v after the deletion. %s refused the first %s.",
		opts.lag, f.url, seen.afterSignal(f.at))
}

func findBroken(opts options, seen observations) (int, string) {
	f := seen.traffic.failures[broken]
	cause := "The program closed connections with requests on them"
	if opts.clients == direct {
		cause = "The program closed connections with requests on them, or that clients had not been told to stop using"
	}
	return f.count, fmt.Sprintf("%s. The first request to fail went to %s, %s.", cause, f.url, seen.afterSignal(f.at))
}

func findStatus(_ options, seen observations) (int, string) {
	f := seen.traffic.failures[badStatus]
	return f.count, fmt.Sprintf("The program answered with errors during the stop. The first was %s from %s, %s.", f.detail, f.url, seen.afterSignal(f.at))
}

func findKilled(opts options, seen observations) (int, string) {
	message := fmt.Sprintf("The program was still running at the end of the grace period of %v, and got SIGKILL.", opts.gracePeriod)
	if seen.inUse {
		message += " It may have waited for clients that it never told to close: they were still sending."
	}
	return once(seen.killed), message
}

func findExitCode(opts options, seen observations) (int, string) {
	// A shell or a JVM reports the signal as 128 and its number.
	code := seen.exit.status.ExitStatus()
	expected := seen.killed || code == 0 || code == 128+int(opts.signal) || seen.endedBySignal(opts)
	return once(!expected), fmt.Sprintf("The program failed during the stop (%v). Kubernetes shows that as an error.", seen.exit)
}

func findOrphans(_ options, seen observations) (int, string) {
	var names []string
	for _, p := range seen.orphans {
		names = append(names, p.name)
	}
	slices.Sort(names)
	return len(names), fmt.Sprintf("The first process ended and left others running: %s. In a container they get SIGKILL at once, with no warning.",
		strings.Join(slices.Compact(names), ", "))
}

func findLost(opts options, seen observations) (int, string) {
	var sentences []string
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	d := seen.delivery
	if d.missing > 0 {
		say("The work of %d of the %d accepted requests did not reach the receiver.", d.missing, d.accepted)
	}
	if d.missing > 0 && d.arrived == 0 {
		say("Nothing at all did: check that the program sends each {id} to http://%s.", opts.receiver)
	}
	abandoned := 0
	for _, q := range seen.report.Queues {
		if abandoned += q.Abandoned; q.Abandoned > 0 {
			say("The program's report says that the queue %q abandoned %s.", q.Name, plural(q.Abandoned, "message"))
		}
		if q.Parked > 0 {
			say("The queue %q parked %s for the next start.", q.Name, plural(q.Parked, "message"))
		}
	}
	if abandoned == 0 && seen.report.Outcome == "abandoned" {
		abandoned = 1
		say("The program's report says that it abandoned messages.")
	}
	// The two may count the same messages.
	return max(d.missing, abandoned), strings.Join(sentences, " ")
}

func findUnhandled(opts options, seen observations) (int, string) {
	return once(seen.endedBySignal(opts)), fmt.Sprintf("%s itself ended the program. As PID 1 of a container, many such programs ignore it, and run until SIGKILL.",
		unix.SignalName(opts.signal))
}

func findUnprotected(_ options, seen observations) (int, string) {
	var names []string
	total := 0
	for _, u := range seen.report.Unprotected {
		name := u.Kind + " " + u.Name
		if u.Count > 1 {
			name += fmt.Sprintf(" (%d times)", u.Count)
		}
		names, total = append(names, name), total+max(u.Count, 1)
	}
	return total, "The program's report lists what its shutdown did not wait for: " + strings.Join(names, ", ") + "."
}

func (o observations) endedBySignal(opts options) bool {
	return o.exit.status.Signaled() && o.exit.status.Signal() == opts.signal
}

func (o observations) afterSignal(at time.Time) string {
	return fmt.Sprintf("%.2fs after the signal", max(at.Sub(o.signal), 0).Seconds())
}

func once(happened bool) int {
	if happened {
		return 1
	}
	return 0
}

func plural(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprint(count, " ", noun)
}
