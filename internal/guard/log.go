package guard

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
)

const (
	// patience is how long a caller waits for its line. A logger that is well
	// needs far less, so its lines are written when the call returns.
	patience = 50 * time.Millisecond
	// maxBacklog bounds the lines that wait for a logger. Further ones are dropped.
	maxBacklog = 10_000
)

// Log is a logger that cannot block. A plain one does when nobody reads its pipe,
// and that must not hold the process past the ceiling. A goroutine writes the
// lines in order, and runs only while there are some.
type Log struct {
	target func() logr.Logger

	mu      sync.Mutex
	backlog []line // The first one is being written.
	behind  bool   // A caller has waited in vain, so none waits until the backlog is empty.
}

type line struct {
	write   func()
	written chan struct{}
}

// NewLog returns a log that asks target, for each line, where to write it.
func NewLog(target func() logr.Logger) *Log { return &Log{target: target} }

// LogOf returns a logger that writes to that of ctx, and cannot block.
func LogOf(ctx context.Context) logr.Logger {
	return NewLog(func() logr.Logger { return logr.FromContextOrDiscard(ctx) }).Logger()
}

// Logger returns a logger whose calls wait a moment for their line.
func (l *Log) Logger() logr.Logger { return logr.New(sink{l.addAndWait, l.target}) }

// Later returns a logger whose calls do not wait at all.
func (l *Log) Later() logr.Logger {
	return logr.New(sink{func(write func()) { l.add(write) }, l.target})
}

// Flush waits until the lines so far have been written, or ctx has ended.
func (l *Log) Flush(ctx context.Context) {
	l.mu.Lock()
	backlog := l.backlog
	l.mu.Unlock()
	if len(backlog) > 0 {
		select {
		case <-backlog[len(backlog)-1].written:
		case <-ctx.Done():
		}
	}
}

func (l *Log) addAndWait(write func()) {
	written, worthWaiting := l.add(write)
	if !worthWaiting {
		return
	}
	select {
	case <-written:
	case <-time.After(patience):
		l.mu.Lock()
		defer l.mu.Unlock()
		l.behind = len(l.backlog) > 0
	}
}

func (l *Log) add(write func()) (written chan struct{}, worthWaiting bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.backlog) == maxBacklog {
		return nil, false
	}
	next := line{write, make(chan struct{})}
	if l.backlog = append(l.backlog, next); len(l.backlog) == 1 {
		go l.writeFrom(next)
	}
	return next.written, !l.behind
}

// writeFrom writes the first line, and starts a goroutine for the next, because
// a logger may end the one that calls it.
func (l *Log) writeFrom(first line) {
	Detach()
	Run(func() error { first.write(); return nil }, func(error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		close(first.written)
		if l.backlog = l.backlog[1:]; len(l.backlog) > 0 {
			go l.writeFrom(l.backlog[0])
		} else {
			l.backlog, l.behind = nil, false
		}
	})
}

// sink hands each line to a [Log].
type sink struct {
	add    func(write func())
	target func() logr.Logger
}

func (sink) Init(logr.RuntimeInfo) {}

func (s sink) Enabled(level int) bool { return level == 0 || s.target().V(level).Enabled() }

func (s sink) Info(level int, msg string, keysAndValues ...any) {
	s.add(func() { s.target().V(level).Info(msg, keysAndValues...) })
}

func (s sink) Error(err error, msg string, keysAndValues ...any) {
	s.add(func() { s.target().Error(err, msg, keysAndValues...) })
}

func (s sink) WithValues(keysAndValues ...any) logr.LogSink {
	return sink{s.add, func() logr.Logger { return s.target().WithValues(keysAndValues...) }}
}

func (s sink) WithName(name string) logr.LogSink {
	return sink{s.add, func() logr.Logger { return s.target().WithName(name) }}
}
