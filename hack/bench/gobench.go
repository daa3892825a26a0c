package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// A goBenchmark is a benchmark in one of the packages. It measures lastcall and
// its peer in turns, and sums up its iterations itself.
type goBenchmark struct {
	dir        string // from the root of the repository
	name       string // without "Benchmark"
	iterations int
	rows       []metricRow
}

// metricRow puts a metric in the table, once for each sub-benchmark that reports it.
type metricRow struct {
	unit, title, format string
	target              *target
}

// goBenchmarks makes a scenario's function. A benchmark that fails does not stop the next.
func goBenchmarks(all ...goBenchmark) func(*lab) error {
	return func(l *lab) error {
		errs := []error{l.close()} // an idle control plane still takes CPU
		for _, b := range all {
			errs = append(errs, l.runGoBenchmark(b))
		}
		return errors.Join(errs...)
	}
}

func (l *lab) runGoBenchmark(b goBenchmark) error {
	cmd := exec.CommandContext(l.ctx, "go", "test", "-vet=off", "-run=^$", "-bench=^Benchmark"+b.name+"$",
		fmt.Sprintf("-benchtime=%dx", l.times(b.iterations)))
	cmd.Dir, cmd.Stderr = filepath.Join("../..", b.dir), os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return l.addBenchmark(b, output)
}

// addBenchmark reads lines of the form: name, iterations, and pairs of a value
// and its unit.
func (t *table) addBenchmark(b goBenchmark, output []byte) error {
	var lines [][]string
	for line := range bytes.Lines(output) {
		if fields := strings.Fields(string(line)); len(fields) >= 4 && strings.HasPrefix(fields[0], "Benchmark") {
			lines = append(lines, fields)
			t.notes = append(t.notes, b.dir+"\t"+fields[0]+"\t"+pairs(fields[2:]))
		}
	}
	for _, row := range b.rows {
		before := len(t.rows)
		for _, fields := range lines {
			if value, found := metric(fields, row.unit); found {
				t.add(row.title+variant(fields[0]), row.format, figures{lastcall: value}, row.target)
			}
		}
		if len(t.rows) == before {
			return fmt.Errorf("%s in %s did not report %s:\n%s", b.name, b.dir, row.unit, output)
		}
	}
	return nil
}

// metric returns the value of a unit, or for "a - b" the difference of two.
func metric(fields []string, unit string) (value float64, found bool) {
	if a, b, isDifference := strings.Cut(unit, " - "); isDifference {
		first, firstFound := metric(fields, a)
		second, secondFound := metric(fields, b)
		return first - second, firstFound && secondFound
	}
	i := slices.Index(fields, unit)
	if i < 1 {
		return 0, false
	}
	value, err := strconv.ParseFloat(fields[i-1], 64)
	return value, err == nil
}

func pairs(fields []string) string {
	var all []string
	for i := 0; i+1 < len(fields); i += 2 {
		all = append(all, fields[i]+" "+fields[i+1])
	}
	return strings.Join(all, ", ")
}

// variant turns "BenchmarkSend/senders=8-2" into " (senders=8)".
func variant(name string) string {
	_, sub, found := strings.Cut(name, "/")
	if !found {
		return ""
	}
	return " (" + strings.TrimSuffix(sub, fmt.Sprint("-", runtime.GOMAXPROCS(0))) + ")"
}
