package flush

import (
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
)

// queueLogs is a queue's logger, with a rate limit for each line that can repeat.
type queueLogs struct {
	logger atomic.Pointer[logr.Logger]

	full, closed, rejected, retrying, failing, store rate.Sometimes
}

func (l *queueLogs) init(name string, log logr.Logger) {
	if log.GetSink() == nil {
		log = defaultLogger()
	}
	l.use(name, log)
	for _, limit := range []*rate.Sometimes{&l.full, &l.closed, &l.rejected, &l.retrying, &l.failing} {
		limit.Interval = 10 * time.Second
	}
	l.store.Interval = time.Minute
}

func (l *queueLogs) use(name string, log logr.Logger) {
	l.logger.Store(new(log.WithValues("queue", name)))
}

func (q *Queue[T]) log() logr.Logger { return *q.logs.logger.Load() }

// adoptLogger switches to a window's logger, unless the user chose one.
func (q *Queue[T]) adoptLogger(log logr.Logger) {
	if q.opts.Logger.GetSink() == nil && log.GetSink() != nil {
		q.logs.use(q.name, log)
	}
}

// due reports whether a line may be logged. The caller logs it, so that a slow
// logger holds up nobody else.
func due(limit *rate.Sometimes) (ok bool) {
	limit.Do(func() { ok = true })
	return ok
}
