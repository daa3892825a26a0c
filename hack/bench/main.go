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
)

type scenario struct {
	name string
	run  func(*lab) error
}

var scenarios = []scenario{
	{"overlap", overlap},
	{"hung", hungHook},
	{"hooks", manyHooks},
	{"events", lostEvents},
	{"requests", brokenRequests},
	{"handover", handOver},
	{"send", send},
	{"backlog", backlog},
	{"admission", admission},
	{"park", park},
	{"server", serverStops},
}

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
	flag.IntVar(&l.runs, "runs", 3, "how often each subject goes through each scenario")
	flag.StringVar(&l.picture, "svg", "../../docs/shutdown.svg", "the `file` in which overlap draws its timeline; empty for none")
	flag.Parse()
	chosen, err := choose(*only)
	switch {
	case err != nil:
		return err
	case l.runs < 1:
		return errors.New("-runs must be at least 1")
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: choose scenarios with -only", flag.Arg(0))
	}

	var errs []error
	for _, s := range chosen {
		if ctx.Err() != nil {
			break
		}
		fmt.Fprintln(os.Stderr, "running", s.name)
		if err := s.run(l); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", s.name, err))
		}
	}
	errs = append(errs, l.close(), context.Cause(ctx))
	fmt.Printf("\n%s, %s/%s, %d CPUs, %d run(s)\n\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), l.runs)
	return errors.Join(append(errs, l.print(os.Stdout))...)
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
