package process

import (
	"bytes"
	"context"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

// A goroutine inherits the pprof labels of the one that starts it. So a goroutine
// profile shows which participant each goroutine comes from.
const (
	labelKey = "lastcall"
	nameKey  = "lastcall.go" // It is the name that flush.Go was given.
)

var lastID atomic.Uint64

// NewID returns a text for a label, which no other call in the process returns.
func NewID() string { return strconv.FormatUint(lastID.Add(1), 10) }

// Label marks this goroutine, and all that it starts. name may be empty. The result
// is ctx with the labels, so that pprof.Do keeps them.
func Label(ctx context.Context, label, name string) context.Context {
	labels := []string{labelKey, label, nameKey, name}
	if name == "" {
		labels = labels[:2]
	}
	ctx = pprof.WithLabels(ctx, pprof.Labels(labels...))
	pprof.SetGoroutineLabels(ctx)
	return ctx
}

// Goroutines are labelled goroutines that have the same stack.
type Goroutines struct {
	Label, Name string // They are what [Label] was given.
	Count       int
	Stack       string
	// IsWork says that they do the program's work, or may be about to.
	IsWork bool
	// Func is the function that does this work, and File is where it has come to.
	// They are empty for goroutines that have not begun to run.
	Func, File string
}

// LabelledGoroutines takes a goroutine profile, and returns the goroutines whose
// label starts with prefix.
func LabelledGoroutines(prefix string) []Goroutines {
	var profile bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // A Buffer takes every write.
	_, body, _ := strings.Cut(profile.String(), "\n")

	// The profile has a paragraph for each distinct stack and set of labels:
	//
	//	3 @ 0x47e1ce 0x4822a5 0x5c6f1d 0x485de1
	//	# labels: {"lastcall":"1/2"}
	//	#	0x4822a4	time.Sleep+0x164	/go/src/runtime/time.go:363
	//	#	0x5c6f1c	main.notify+0x1c	/app/main.go:12
	var found []Goroutines
	for paragraph := range strings.SplitSeq(body, "\n\n") {
		head, rest, _ := strings.Cut(paragraph, "\n")
		labels, frames, _ := strings.Cut(rest, "\n")
		label := labelValue(labels, labelKey)
		if label == "" || !strings.HasPrefix(label, prefix) {
			continue
		}
		count, addresses, _ := strings.Cut(head, " @")
		g := Goroutines{Label: label, Name: labelValue(labels, nameKey), Stack: paragraph}
		g.Count, _ = strconv.Atoi(count)
		g.Func, g.File = workIn(frames)
		// One that has not begun to run shows at most its entry and runtime.goexit, and
		// that entry may be errgroup's. One that waits for something has more frames.
		g.IsWork = g.Func != "" || strings.Count(addresses, " ") <= 2
		found = append(found, g)
	}
	return found
}

// GoroutineIDs returns the numbers of the goroutines that are in one of the functions.
// It knows no labels, and stops the process while it looks.
func GoroutineIDs(functions []string) map[string]bool {
	var dump strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&dump, 2)
	ids := map[string]bool{}
	for stack := range strings.SplitSeq(dump.String(), "\n\n") {
		if slices.ContainsFunc(functions, func(f string) bool { return strings.Contains(stack, f+"(") }) {
			id, _, _ := strings.Cut(stack, " [") // A stack begins with "goroutine 7 [running]:".
			ids[id] = true
		}
	}
	return ids
}

func labelValue(labels, key string) string {
	_, rest, _ := strings.Cut(labels, `"`+key+`":`)
	quoted, _ := strconv.QuotedPrefix(rest)
	value, _ := strconv.Unquote(quoted) // It is empty if there is no such label.
	return value
}
