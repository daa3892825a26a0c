// Soak restarts an operator many times under load on a real kubelet, and then
// strikes it with faults. It prints its progress and one table, and exits with
// status 1 if a target is missed. docs/benchmarks.md gives the method.
//
// Start it with `make soak`. It runs only inside the node of hack/cluster, and
// the operator's image holds the same binary.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

// plan is what the flags ask for.
type plan struct {
	restarts, calls, faults, rate int
	limit                         time.Duration
	evidence                      string
}

func main() {
	var p plan
	flag.IntVar(&p.restarts, "restarts", 100, "the number of rolling restarts")
	flag.IntVar(&p.calls, "calls", 1_000_000, "the least number of calls, spread over the restarts")
	flag.IntVar(&p.faults, "faults", 3*len(faults), "the number of faults after the restarts")
	flag.IntVar(&p.rate, "rate", 1500, "the calls to start in a second")
	flag.DurationVar(&p.limit, "limit", 26*time.Minute, "the `time` after which the test gives up and prints what it has")
	flag.StringVar(&p.evidence, "evidence", "", "an empty `folder` for the logs (set by run.sh)")
	checkOnly := flag.Bool("check-flags", false, "only check the flags (set by run.sh)")
	isSubject := flag.Bool("subject", false, "be the operator under test (set in its Pod)")
	flag.Parse()

	err := p.validate()
	switch {
	case err != nil || *checkOnly:
	case *isSubject:
		err = runSubject()
	default:
		err = p.run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func (p plan) validate() error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case p.restarts < 1:
		return errors.New("-restarts must be at least 1")
	case p.calls < 0 || p.faults < 0:
		return errors.New("-calls and -faults must not be negative")
	case p.rate < leastRate:
		return fmt.Errorf("-rate must be at least %d", leastRate)
	case p.limit <= 0:
		return errors.New("-limit must be positive")
	}
	return nil
}

// soak is one run of the test.
type soak struct {
	plan
	began time.Time
	// journal has, in the order of time, each step, each change of a Pod, each
	// failed call and each lost message.
	journal  *slog.Logger
	cluster  *cluster
	receiver *receiver
	table    table
}

func (p plan) run() error {
	if err := checkInsideNode(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, p.limit, fmt.Errorf("the limit of %s has passed", p.limit))
	defer cancel()

	journal, err := os.Create(filepath.Join(p.evidence, "journal.log"))
	if err != nil {
		return err
	}
	defer journal.Close()
	s := &soak{plan: p, began: time.Now(), journal: slog.New(slog.NewTextHandler(journal, nil))}
	if s.receiver, err = startReceiver(s.journal); err != nil {
		return err
	}
	if s.cluster, err = deploy(ctx, p.evidence, s.journal); err != nil {
		return fmt.Errorf("deploying the operator: %w", err)
	}

	if err = s.restartPhase(ctx); err == nil && p.faults > 0 {
		err = s.faultPhase(ctx)
	}
	text, missed := s.table.render()
	fmt.Printf("\n%s\nThe run took %s. Its evidence is in %s: start with journal.log.\n", text, s.elapsed(), p.evidence)
	return errors.Join(err, missed, os.WriteFile(filepath.Join(p.evidence, "table.txt"), []byte(text), 0o644))
}

func (s *soak) elapsed() time.Duration { return time.Since(s.began).Round(time.Second) }

// progress prints that a step of a phase is done, and estimates the rest of the phase.
func (s *soak) progress(l *load, what string, done, all int) {
	total := l.total()
	left := time.Since(l.began) / time.Duration(done) * time.Duration(all-done)
	fmt.Printf("%6s  %d of %d: %s. %d calls, %d failed. About %s more in this phase.\n",
		s.elapsed(), done, all, what, total.calls, total.failed, left.Round(time.Second))
}
