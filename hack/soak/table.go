package main

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
)

// table is the result of the run, with a section for each phase.
type table struct{ sections []*section }

type section struct {
	title  string
	rows   []string // with tabs between the cells
	missed int
}

func (t *table) section(title string) *section {
	s := &section{title: title}
	t.sections = append(t.sections, s)
	return s
}

// none wants no bad case. It also wants some cases, or it would have proved nothing.
func (s *section) none(title string, bad, all int) {
	s.judge(title, share(bad, all), "0", bad == 0 && all > 0)
}

func (s *section) atLeast(title string, got, want int) {
	s.judge(title, strconv.Itoa(got), fmt.Sprint("at least ", want), got >= want)
}

func (s *section) judge(title, figure, target string, met bool) {
	result := "met"
	if !met {
		result = "MISSED"
		s.missed++
	}
	s.rows = append(s.rows, strings.Join([]string{title, figure, target, result}, "\t"))
}

// note adds a figure that has no target.
func (s *section) note(title, figure, remark string) {
	s.rows = append(s.rows, strings.Join([]string{title, figure, "", remark}, "\t"))
}

func share(part, all int) string { return fmt.Sprintf("%d of %d", part, all) }

// render returns the table's text, and an error if a target was missed.
func (t *table) render() (string, error) {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	missed := 0
	for _, s := range t.sections {
		fmt.Fprintf(w, "%s\tFigure\tTarget\tResult\n", s.title)
		for _, row := range s.rows {
			fmt.Fprintln(w, " ", row)
		}
		missed += s.missed
	}
	if err := w.Flush(); err != nil || missed == 0 {
		return text.String(), err
	}
	return text.String(), fmt.Errorf("%d target(s) missed", missed)
}
