//go:build linux || darwin

package check

import (
	"fmt"
	"strings"
)

// result writes the timeline, the findings and the verdict.
func (s screen) result(opts options, seen observations, r result) {
	fmt.Fprintln(s)
	s.timeline(opts, seen)
	counts := map[severity]int{}
	for _, f := range r.Findings {
		counts[f.Severity]++
		colour := map[severity]style{severityError: red, severityWarning: yellow}[f.Severity]
		fmt.Fprintf(s, "\n%s %s (%d)\n", s.paint(colour, string(f.Severity)+":"), s.paint(bold, string(f.ID)), f.Count)
		s.paragraph("  ", f.Message)
		s.paragraph("  ", "Fix: "+f.Fix)
	}

	summary := plural(counts[severityError], "error") + ", " + plural(counts[severityWarning], "warning") + ". "
	if len(opts.targets) == 0 {
		summary += "With no --url, only the signal and the exit were checked."
	} else {
		summary += fmt.Sprintf("%d of %d requests failed.", r.Requests.Failed, r.Requests.Sent)
	}
	if d := seen.delivery; opts.receiver != "" {
		summary += fmt.Sprintf(" %d of %d reached the receiver.", d.accepted-d.missing, d.accepted)
	}
	colour := map[verdict]style{pass: green, fail: red}[r.Verdict]
	fmt.Fprintf(s, "\n%s %s\n", s.paint(bold+";"+colour, strings.ToUpper(string(r.Verdict))+":"), summary)
}

func (s screen) programOutput(lines []string) {
	if len(lines) == 0 {
		return
	}
	fmt.Fprintln(s, "\nThe end of the program's output:")
	for _, line := range lines {
		fmt.Fprintln(s, s.paint(faint, "  | "+line))
	}
}

// untested writes each cause on a line of its own.
func (s screen) untested(err error) {
	for cause := range strings.SplitSeq(printable(err.Error()), "\n") {
		fmt.Fprintln(s, s.paint(bold+";"+red, "lastcall could not test:"), cause)
	}
}
