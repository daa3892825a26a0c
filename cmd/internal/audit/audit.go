// Package audit finds the workloads that leave themselves no time to stop, in a
// cluster or in manifests. What it cannot read is an error, and never a pass.
package audit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/warning"
)

// Audit collects the results of its Read methods. The zero value is ready.
type Audit struct {
	// Namespaces limits the audit, if it is not empty. A manifest that names no
	// namespace is always checked.
	Namespaces []string `json:"-"`

	// Checked counts the workloads, with or without warnings.
	Checked  int       `json:"checked"`
	Findings []Finding `json:"findings"`
	// Errors say what could not be read, and where.
	Errors []string `json:"errors"`
	// Notes say what could be checked only in part.
	Notes []string `json:"-"`

	objects int             // of any kind
	leftOut int             // workloads of other namespaces
	seen    map[string]bool // the namespaces that have an object
	patches patchIndex
}

// Finding is a workload that has warnings.
type Finding struct {
	Kind      string   `json:"kind"`
	Namespace string   `json:"namespace,omitempty"`
	Name      string   `json:"name"`
	Warnings  []string `json:"warnings"`
	// Line is where the workload begins in File. Both are empty for a
	// workload in a cluster.
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

// check completes a finding, and keeps it if there are warnings.
func (a *Audit) check(f Finding, template *corev1.PodTemplateSpec) {
	if len(a.Namespaces) > 0 && f.Namespace != "" && !slices.Contains(a.Namespaces, f.Namespace) {
		a.leftOut++
		return
	}
	a.Checked++
	if f.Warnings = warning.For(template); len(f.Warnings) > 0 {
		a.Findings = append(a.Findings, f)
	}
}

func (a *Audit) see(namespace string) {
	if a.seen == nil {
		a.seen = map[string]bool{}
	}
	a.seen[namespace] = true
}

// unseenNamespaces returns those of Namespaces that have no object, and so may be mistyped.
func (a *Audit) unseenNamespaces() []string {
	return slices.DeleteFunc(slices.Clone(a.Namespaces), func(namespace string) bool { return a.seen[namespace] })
}

func (a *Audit) fail(format string, args ...any) {
	a.Errors = append(a.Errors, printable(fmt.Sprintf(format, args...)))
}

// WriteJSON writes the results as one JSON object.
func (a Audit) WriteJSON(w io.Writer) error {
	// A script can loop over [], but not over null.
	a.Findings, a.Errors = append([]Finding{}, a.Findings...), append([]string{}, a.Errors...)
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(a)
}

// WriteTable writes one row for each warning, and nothing if there is none.
func (a Audit) WriteTable(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(f Finding, source, namespace, workload, warning string) {
		if f.File != "" {
			fmt.Fprint(table, printable(source), "\t")
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", printable(namespace), printable(workload), printable(warning))
	}
	for i, f := range a.Findings {
		if i == 0 {
			row(f, "SOURCE", "NAMESPACE", "WORKLOAD", "WARNING")
		}
		for _, warning := range f.Warnings {
			row(f, f.File+":"+strconv.Itoa(f.Line), cmp.Or(f.Namespace, "-"), f.Kind+"/"+f.Name, warning)
		}
	}
	return table.Flush()
}

// printable keeps a manifest's text from breaking a row or steering a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}
