package incident

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/lastcall-k8s/lastcall/cmd/internal/shell"
	"github.com/lastcall-k8s/lastcall/internal/podspec"
	"github.com/lastcall-k8s/lastcall/manager"
)

const raise = "raise terminationGracePeriodSeconds."

// Whoever can run a Pod writes its termination message and its owner
// references, so these bound what a report takes from them.
const (
	maxEntries    = 3
	maxName       = 60
	maxObjectName = 253
)

func (s Stop) gracePeriod() string {
	return fmt.Sprintf("its grace period of %ds", s.Grace/time.Second)
}

// explain says what happened, then what to change.
func (s Stop) explain(reason Reason, report manager.Report) string {
	grace := s.gracePeriod()
	switch reason {
	case GracePeriodExceeded:
		return "was killed at the end of " + grace + ". " + s.adviceOnKill(report) + raise
	case KilledDuringShutdown:
		return "was killed while stopping, before the end of " + grace +
			". Make it exit sooner on SIGTERM, and look for a node shutdown or another sender of SIGKILL."
	case ShutdownUnfinished:
		if s.State.Reason == reasonOOM {
			return "ran out of memory (OOMKilled) while shutting down, within " + grace + ". Raise its memory limit."
		}
		return fmt.Sprintf("ended with exit code %d before its shutdown had finished, with %s. "+
			"Look in its log for a crash; if a probe or an eviction killed it sooner, lower LASTCALL_GRACE_PERIOD.", s.State.ExitCode, grace)
	case MessagesAbandoned:
		return "abandoned messages that it could not deliver within " + grace + ". Mend the destination, give the queue a Store, or " +
			raise + s.shortfall(report)
	case ShutdownOverran:
		return "overran the shutdown ceiling set by " + grace + ". Make " + firstOverrun(report) + " finish sooner, or " + raise + s.shortfall(report)
	default:
		return fmt.Sprintf("stopped with an error and exit code %d, within %s. Look in its log for the error.", s.State.ExitCode, grace)
	}
}

// adviceOnKill ends in "or ", for the advice that always holds.
func (s Stop) adviceOnKill(report manager.Report) string {
	c := podspec.Container(s.Pod, s.Container)
	hasHook := c != nil && podspec.PreStop(c) != nil
	switch {
	case hasHook && shell.UsesUp(shell.PreStopSleep(c), s.Grace):
		return "Its preStop hook sleeps through that time. Shorten the hook, or "
	case report.Outcome == manager.OutcomeStopping:
		return "lastcall was still shutting down and expected more time: let it read its own Pod, lower LASTCALL_GRACE_PERIOD, or "
	case report.Outcome != "":
		return "It stayed after lastcall had shut down: exit as soon as Start returns, or "
	case hasHook:
		return "Its preStop hook counts toward that time. Shorten the hook, make the program exit on SIGTERM, or "
	}
	return "Make it exit on SIGTERM, or "
}

func firstOverrun(report manager.Report) string {
	for _, p := range report.Participants {
		if p.Outcome == manager.OutcomeOverran {
			return fmt.Sprintf("%q", plain(p.Name, maxName))
		}
	}
	return "what overran"
}

// explainSidecar is for a sidecar that was killed because a main container
// exited only just in time.
func (s Stop) explainSidecar(main string) string {
	return fmt.Sprintf("was killed at the end of %s, because container %s had used that time up. Make %[2]s exit sooner, or %s",
		s.gracePeriod(), main, raise)
}

// shortfall is a sentence for a process that had less time than its Pod allows.
func (s Stop) shortfall(report manager.Report) string {
	had := report.GracePeriod.Duration
	if had <= 0 || had+ClockSlack >= s.Grace {
		return ""
	}
	return fmt.Sprintf(" lastcall had only %v of it: look for a preStop hook, a lower LASTCALL_GRACE_PERIOD or --grace-period, "+
		"or no permission to read its own Pod.", had)
}

// details names what a report blames, in up to four sentences.
func details(report manager.Report) []string {
	var abandoned, rejected []string
	for _, q := range report.Queues {
		const format = "%d message(s) in queue %q"
		if q.Abandoned > 0 {
			abandoned = append(abandoned, fmt.Sprintf(format, q.Abandoned, plain(q.Name, maxName)))
		}
		if q.Rejected > 0 {
			rejected = append(rejected, fmt.Sprintf(format, q.Rejected, plain(q.Name, maxName)))
		}
	}
	names := map[manager.Outcome][]string{}
	for _, p := range report.Participants {
		name := fmt.Sprintf("%q", plain(p.Name, maxName))
		if count := leadingCount.FindString(p.Detail); count != "" {
			name += " (" + count + ")"
		}
		names[p.Outcome] = append(names[p.Outcome], name)
	}
	return slices.Concat(sentence("Abandoned", abandoned), sentence("Rejected", rejected),
		sentence("Overran", names[manager.OutcomeOverran]), sentence("Failed", names[manager.OutcomeFailed]))
}

// leadingCount finds "3 request(s) cut" in a detail, and leaves out the routes after it.
var leadingCount = regexp.MustCompile(`^\d{1,9} [a-zA-Z() ]{1,40}`)

func sentence(label string, entries []string) []string {
	if len(entries) == 0 {
		return nil
	}
	if more := len(entries) - maxEntries; more > 0 {
		entries = append(entries[:maxEntries], fmt.Sprintf("and %d more", more))
	}
	return []string{label + ": " + strings.Join(entries, ", ") + "."}
}

// plain cuts a name to limit characters, and replaces those that could break a
// line or reorder it. Each chat sink disarms its own markup and mentions.
func plain(name string, limit int) string {
	runes := []rune(name)
	if len(runes) > limit {
		runes = append(runes[:limit-1], '…')
	}
	for i, r := range runes {
		if !unicode.IsPrint(r) {
			runes[i] = '?'
		}
	}
	return string(runes)
}
