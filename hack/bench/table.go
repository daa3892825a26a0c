package main

import (
	"fmt"
	"io"
	"math"
	"text/tabwriter"

	"github.com/lastcall-k8s/lastcall/internal/testutil/stats"
)

// figures holds one value for each subject to which it applies.
type figures map[subject]float64

var median = stats.Median[float64]

// mean is for losses: unlike the median, it shows a loss in a single run.
func mean(values []float64) float64 {
	total := 0.0
	for _, v := range values {
		total += v
	}
	return total / float64(len(values))
}

// target is the range in which lastcall's figure must lie.
type target struct {
	text      string
	low, high float64
}

func atMost(limit float64) *target  { return &target{fmt.Sprint("<= ", limit), 0, limit} }
func atLeast(limit float64) *target { return &target{fmt.Sprint(">= ", limit), limit, math.MaxFloat64} }

// orLess is for a difference, which may well be negative.
func orLess(limit float64) *target { return &target{fmt.Sprint("<= ", limit), -math.MaxFloat64, limit} }

type row struct {
	title, format string
	figures       figures
	target        *target // nil if there is none
}

type table struct {
	rows  []row
	notes []string // the lines of Go benchmarks
}

func (t *table) add(title, format string, f figures, target *target) {
	t.rows = append(t.rows, row{title, format, f, target})
}

// print writes the table, and returns an error if a target was missed.
func (t *table) print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprint(w, "Figure")
	for _, l := range libraries {
		fmt.Fprint(w, "\t", l)
	}
	fmt.Fprintln(w, "\tTarget\tResult")
	missed := 0
	for _, r := range t.rows {
		fmt.Fprint(w, r.title)
		for _, l := range libraries {
			fmt.Fprint(w, "\t", r.cell(l))
		}
		switch ours, measured := r.figures[lastcall]; {
		case r.target == nil:
			fmt.Fprintln(w, "\t\t")
		case measured && r.target.low <= ours && ours <= r.target.high:
			fmt.Fprintf(w, "\t%s\tmet\n", r.target.text)
		default:
			fmt.Fprintf(w, "\t%s\tMISSED\n", r.target.text)
			missed++
		}
	}
	fmt.Fprint(w, "\nA peer has two figures: with its defaults / set up with care.\n\n")
	for _, note := range t.notes {
		fmt.Fprintln(w, note)
	}
	if err := w.Flush(); err != nil || missed == 0 {
		return err
	}
	return fmt.Errorf("%d target(s) missed", missed)
}

func (r row) cell(l library) string {
	byDefault, careful := r.figure(subject{l, false}), r.figure(subject{l, true})
	if l == onLastcall || byDefault == notMeasured && careful == notMeasured {
		return byDefault
	}
	return byDefault + " / " + careful
}

const notMeasured = "-"

func (r row) figure(s subject) string {
	switch value, applies := r.figures[s]; {
	case !applies:
		return notMeasured
	case math.IsInf(value, 1):
		return "never"
	default:
		return fmt.Sprintf(r.format, value)
	}
}
