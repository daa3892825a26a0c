// Bench runs the same shutdown scenarios on lastcall, stock controller-runtime,
// Uber Fx and oklog/run, prints one table, and draws the README's timeline. It
// exits with status 1 if lastcall misses a target. docs/benchmarks.md gives the
// method of each figure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

type scenario struct {
	name string
	// seconds is about how long it takes on two idle cores.
	seconds int
	run     func(*lab) error
}

var scenarios = slices.Concat([]scenario{
	{"overlap", 110, overlap},
	{"hung", 55, hungHook},
	{"hooks", 25, manyHooks},
	{"background", 25, lostNotifications},
	{"events", 15, lostEvents},
	{"requests", 25, brokenRequests},
	{"handover", 35, handOver},
	{"size", 10, programSize},
}, windowScenarios, serverScenarios, queueScenarios, watchdogScenarios, checkScenarios)

func main() {
	run := bench
	if os.Getenv(specVar) != "" {
		run = runSubject
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func bench() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	l := &lab{ctx: ctx}
	only := flag.String("only", "", "the `scenarios` to run, with commas between: "+scenarioNames()+" (default all)")
	flag.IntVar(&l.runs, "runs", 0, "repeat every measurement so often; 1 is a quick trial (default: enough for each target)")
	flag.StringVar(&l.picture, "svg", "../../docs/shutdown.svg", "the `file` in which overlap draws its timeline; empty for none")
	flag.Parse()
	chosen, err := choose(*only)
	switch {
	case err != nil:
		return err
	case l.runs < 0:
		return errors.New("-runs must not be negative")
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: choose scenarios with -only", flag.Arg(0))
	}

	var errs []error
	began := time.Now()
	for i, s := range chosen {
		if ctx.Err() != nil {
			break
		}
		fmt.Fprintf(os.Stderr, "%6s  %d of %d: %s%s\n", time.Since(began).Round(time.Second), i+1, len(chosen), s.name, l.estimate(chosen[i:]))
		if err := s.run(l); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", s.name, err))
		}
	}
	errs = append(errs, l.close(), context.Cause(ctx))
	fmt.Printf("\n%s, %s/%s, %d CPUs, %s\n\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), time.Since(began).Round(time.Second))
	return errors.Join(append(errs, l.print(os.Stdout))...)
}

// estimate says how long the scenarios take. With -runs that is not known.
func (l *lab) estimate(left []scenario) string {
	if l.runs != 0 {
		return ""
	}
	var total time.Duration
	for _, s := range left {
		total += time.Duration(s.seconds) * time.Second
	}
	return fmt.Sprintf(" (about %d s; %s until the end)", left[0].seconds, total)
}

func choose(list string) ([]scenario, error) {
	names := strings.Fields(strings.ToLower(strings.ReplaceAll(list, ",", " ")))
	for _, name := range names {
		if !slices.ContainsFunc(scenarios, func(s scenario) bool { return s.name == name }) {
			return nil, fmt.Errorf("-only: there is no scenario %q; there are %s", name, scenarioNames())
		}
	}
	return slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool {
		return len(names) > 0 && !slices.Contains(names, s.name)
	}), nil
}

func scenarioNames() string {
	var names []string
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return strings.Join(names, ", ")
}
