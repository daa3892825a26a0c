package incident

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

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
		advice := "Make it exit on SIGTERM, or "
		if report.Outcome == manager.OutcomeStopping {
			advice = "lastcall was still shutting down and expected more time: let it read its own Pod, lower LASTCALL_GRACE_PERIOD, or "
		} else if report.Outcome != "" {
			advice = "It stayed after lastcall had shut down: exit as soon as Start returns, or "
		}
		return "was killed at the end of " + grace + ". " + advice + raise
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
		return "overran the shutdown ceiling set by " + grace + ". Make what overran finish sooner, or " + raise + s.shortfall(report)
	default:
		return fmt.Sprintf("stopped with an error and exit code %d, within %s. Look in its log for the error.", s.State.ExitCode, grace)
	}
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

// details names what a report blames, in up to three sentences.
func details(report manager.Report) []string {
	var abandoned []string
	for _, q := range report.Queues {
		if q.Abandoned > 0 {
			abandoned = append(abandoned, fmt.Sprintf("%d message(s) in queue %q", q.Abandoned, plain(q.Name, maxName)))
		}
	}
	names := map[manager.Outcome][]string{}
	for _, p := range report.Participants {
		names[p.Outcome] = append(names[p.Outcome], fmt.Sprintf("%q", plain(p.Name, maxName)))
	}
	return slices.Concat(sentence("Abandoned", abandoned),
		sentence("Overran", names[manager.OutcomeOverran]), sentence("Failed", names[manager.OutcomeFailed]))
}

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
