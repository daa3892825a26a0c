package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
)

func send(l *lab) error {
	return l.goBench("./flush", "^BenchmarkSend$", 50,
		metricRow{"send/chan", "Send over a channel send", "%.2f", atMost(2)})
}

func backlog(l *lab) error {
	return l.goBench("./flush", "^BenchmarkDrain$", 10,
		metricRow{"100k/10k", "Draining 100,000 messages over 10,000", "%.1f", atMost(12)})
}

func admission(l *lab) error {
	return l.goBench("./webhookserver", "^BenchmarkAdmission$", 10,
		metricRow{"throughput/stock", "Admission throughput over stock", "%.3f", atLeast(0.97)},
		metricRow{"extra-allocs/request", "Further allocations a request", "%.1f", atMost(2)})
}

func park(l *lab) error {
	return l.goBench("./flush/secretstore", "^BenchmarkPark$", 3,
		metricRow{"x-bare", "Parking 10,000 messages over bare Secret creates", "%.2f", atMost(3)},
		metricRow{"worst-park-ms", "The slowest such parking, ms", "%.0f", atMost(1000)})
}

func serverStops(l *lab) error {
	return errors.Join(
		l.goBench("./webhookserver", "^Benchmark(BrokenPosts|Exit)$", 7,
			metricRow{"broken/stop", "POSTs broken a stop, of 320", "%.2f", atMost(0)},
			metricRow{"median-ms", "Last handler to Start's return, ms", "%.1f", atMost(5)}),
		l.goBench("./webhookserver", "^BenchmarkOpenConnections$", 1,
			metricRow{"growth", "Cost of closing a connection, among 5,000 over among 1,000", "%.2f", nil}))
}

// metricRow puts a metric of a Go benchmark in the table, once for each sub-benchmark.
type metricRow struct {
	unit, title, format string
	target              *target
}

// goBench runs a package's own benchmarks, for so many iterations a run.
func (l *lab) goBench(pkg, match string, iterations int, rows ...metricRow) error {
	if err := l.close(); err != nil { // an idle control plane still takes CPU
		return err
	}
	cmd := exec.CommandContext(l.ctx, "go", "test", "-run=^$", "-bench="+match,
		fmt.Sprintf("-benchtime=%dx", iterations*l.runs), pkg)
	cmd.Dir, cmd.Stderr = "../..", os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return l.addBenchmarks(pkg, output, rows)
}

// addBenchmarks reads lines of the form: name, iterations, and pairs of a value
// and its unit.
func (t *table) addBenchmarks(pkg string, output []byte, rows []metricRow) error {
	var lines [][]string
	for line := range bytes.Lines(output) {
		if fields := strings.Fields(string(line)); len(fields) >= 4 && strings.HasPrefix(fields[0], "Benchmark") {
			lines = append(lines, fields)
			t.notes = append(t.notes, strings.TrimPrefix(pkg, "./")+"\t"+fields[0]+"\t"+pairs(fields[2:]))
		}
	}
	for _, row := range rows {
		before := len(t.rows)
		for _, fields := range lines {
			for i := 2; i+1 < len(fields); i += 2 {
				if value, err := strconv.ParseFloat(fields[i], 64); err == nil && fields[i+1] == row.unit {
					t.add(row.title+variant(fields[0]), row.format, figures{lastcall: value}, row.target)
				}
			}
		}
		if len(t.rows) == before {
			return fmt.Errorf("no benchmark of %s reported %s:\n%s", pkg, row.unit, output)
		}
	}
	return nil
}

func pairs(fields []string) string {
	var all []string
	for i := 0; i+1 < len(fields); i += 2 {
		all = append(all, fields[i]+" "+fields[i+1])
	}
	return strings.Join(all, ", ")
}

// variant turns "BenchmarkSend/senders=8-2" into ", senders=8".
func variant(name string) string {
	_, sub, found := strings.Cut(name, "/")
	if !found {
		return ""
	}
	return ", " + strings.TrimSuffix(sub, fmt.Sprint("-", runtime.GOMAXPROCS(0)))
}
