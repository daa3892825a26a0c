// Package logtest records what is logged, for tests.
package logtest

import (
	"strings"
	"sync"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
)

// Log holds one line for each record. The zero value is ready.
type Log struct {
	mu    sync.Mutex
	lines []string
}

// Logger returns a logger that writes to l.
func (l *Log) Logger() logr.Logger {
	return funcr.New(func(_, line string) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.lines = append(l.lines, line)
	}, funcr.Options{})
}

// Lines returns the records that contain all the given parts.
func (l *Log) Lines(parts ...string) []string {
	return l.filter(func(string) bool { return true }, parts)
}

// Errors returns the error-level records that contain all the given parts.
func (l *Log) Errors(parts ...string) []string {
	return l.filter(func(line string) bool { return !strings.HasPrefix(line, `"level"=`) }, parts)
}

func (l *Log) String() string { return strings.Join(l.Lines(), "\n") }

func (l *Log) filter(keep func(string) bool, parts []string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var found []string
	for _, line := range l.lines {
		ok := keep(line)
		for _, part := range parts {
			ok = ok && strings.Contains(line, part)
		}
		if ok {
			found = append(found, line)
		}
	}
	return found
}
