package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
)

// termSuffix ends the name of the file in which a process notes the start and
// the end of each reconcile. All Pods share the node's clock.
const termSuffix = ".leader"

// reconcileTime is longer than a hand-over, so a lease that is released before
// the last reconcile has ended shows as two leaders.
const reconcileTime = 250 * time.Millisecond

// leaderWork is the subject's controller. It reconciles without a pause, and
// ignores its context.
type leaderWork struct{ file string }

func (w leaderWork) Reconcile(context.Context, ctrl.Request) (ctrl.Result, error) {
	file, err := os.OpenFile(w.file, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return ctrl.Result{}, err
	}
	defer file.Close()
	note := func() error {
		_, err := fmt.Fprintln(file, time.Now().UTC().Format(time.RFC3339Nano))
		return err
	}
	if err := note(); err != nil {
		return ctrl.Result{}, err
	}
	time.Sleep(reconcileTime)
	return ctrl.Result{RequeueAfter: time.Millisecond}, note()
}

// isLeading reports whether a Pod has reconciled just now.
func isLeading(dir, pod string) bool {
	files, _ := fs.Glob(os.DirFS(dir), pod+"_*"+termSuffix) // the pattern is valid
	return slices.ContainsFunc(files, func(file string) bool {
		info, err := os.Stat(filepath.Join(dir, file))
		return err == nil && time.Since(info.ModTime()) < 4*reconcileTime
	})
}

// A term runs from the start of a process's first reconcile to the last thing
// that it noted. A process leads only once, since it exits when it loses the lease.
type term struct {
	process  string
	from, to time.Time
}

// readTerms returns the terms that lasted until since or later, earliest first.
func readTerms(dir string, since time.Time) ([]term, error) {
	files, _ := fs.Glob(os.DirFS(dir), "*"+termSuffix) // the pattern is valid
	var terms []term
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(dir, file))
		if err != nil {
			return nil, err
		}
		// A line that is being written has no newline yet.
		times := strings.Fields(string(text[:bytes.LastIndexByte(text, '\n')+1]))
		if len(times) == 0 {
			continue
		}
		from, fromErr := time.Parse(time.RFC3339Nano, times[0])
		to, toErr := time.Parse(time.RFC3339Nano, times[len(times)-1])
		if err := errors.Join(fromErr, toErr); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		if !to.Before(since) {
			terms = append(terms, term{strings.TrimSuffix(file, termSuffix), from, to})
		}
	}
	slices.SortFunc(terms, func(a, b term) int { return a.from.Compare(b.from) })
	return terms, nil
}

// handOvers compares each term with all earlier ones. It returns the pairs that
// overlap, and the longest time in which nobody led.
func handOvers(terms []term) (overlaps [][2]term, longestGap time.Duration) {
	if len(terms) == 0 {
		return nil, 0
	}
	endsLast := terms[0]
	for _, next := range terms[1:] {
		gap := next.from.Sub(endsLast.to)
		if gap < 0 {
			overlaps = append(overlaps, [2]term{endsLast, next})
		}
		longestGap = max(longestGap, gap)
		if next.to.After(endsLast.to) {
			endsLast = next
		}
	}
	return overlaps, longestGap
}
