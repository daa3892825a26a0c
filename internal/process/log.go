package process

import (
	"log/slog"
	"sync/atomic"

	"github.com/go-logr/logr"
)

// FrameworkLog returns controller-runtime's logger if the program has set that,
// and otherwise the zero logger. Package flush assigns it, in a build with Kubernetes.
var FrameworkLog = func() logr.Logger { return logr.Logger{} }

// Log returns the logger of a part that was given none: that of the running
// shutdown, or else controller-runtime's if that is set, or else slog's default.
func Log() logr.Logger {
	if h := newestHolder(); h != nil {
		return h.shutdown.PlainLog()
	}
	return FirstLog(FrameworkLog())
}

// FirstLog returns the first of the loggers that is set, or else slog's default.
func FirstLog(choices ...logr.Logger) logr.Logger {
	for _, log := range choices {
		if log.GetSink() != nil {
			return log
		}
	}
	return logr.FromSlogHandler(slog.Default().Handler())
}

// foreignContextSeen is for the time when no shutdown runs. Each holder has its own.
var foreignContextSeen atomic.Bool

// FirstForeignContext reports whether flush.Go has not yet warned, in the log that
// [Log] returns, of a context that came from no shutdown.
func FirstForeignContext() bool {
	if h := newestHolder(); h != nil {
		return !h.foreignContextSeen.Swap(true)
	}
	return !foreignContextSeen.Swap(true)
}
