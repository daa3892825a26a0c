package incident

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode"

	"github.com/lastcall-k8s/lastcall/manager"
)

// Whoever can run a Pod writes its termination message and its owner
// references, so these bound what is taken from them.
const (
	maxMessage    = 4096 // the kubelet's own limit
	maxEntries    = 3
	maxName       = 60
	maxObjectName = 253
)

// parseReport returns the zero Report for a message that is not one of ours.
func parseReport(message string) manager.Report {
	var report manager.Report
	if len(message) > maxMessage || json.Unmarshal([]byte(message), &report) != nil || report.Version != manager.ReportVersion {
		return manager.Report{}
	}
	return report
}

// details names what a report blames, in up to two sentences.
func details(report manager.Report) []string {
	var abandoned, overran []string
	for _, q := range report.Queues {
		if q.Abandoned > 0 {
			abandoned = append(abandoned, fmt.Sprintf("%d message(s) in queue %q", q.Abandoned, plain(q.Name, maxName)))
		}
	}
	for _, p := range report.Participants {
		if p.Outcome == manager.OutcomeOverran {
			overran = append(overran, fmt.Sprintf("%q", plain(p.Name, maxName)))
		}
	}
	return append(sentence("Abandoned", abandoned), sentence("Overran", overran)...)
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
