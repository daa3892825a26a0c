package flush

import (
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
)

// queueLogs is a queue's logger, with a rate limit for each line that can repeat.
type queueLogs struct {
	name   string
	chosen bool // the user gave the queue a logger
	logger atomic.Pointer[logr.Logger]

	full, closed, rejected, retrying, failing, store, saving rate.Sometimes
}

func newQueueLogs(name string, log logr.Logger) *queueLogs {
	l := &queueLogs{name: name, chosen: log.GetSink() != nil}
	if !l.chosen {
		log = defaultLogger()
	}
	l.use(log)
	for _, limit := range []*rate.Sometimes{&l.full, &l.closed, &l.rejected, &l.retrying, &l.failing} {
		limit.Interval = 10 * time.Second
	}
	l.store.Interval, l.saving.Interval = time.Minute, time.Minute
	return l
}

func (l *queueLogs) use(log logr.Logger) { l.logger.Store(new(log.WithValues("queue", l.name))) }

func (l *queueLogs) log() logr.Logger { return *l.logger.Load() }

// adopt switches to a window's logger, unless the user chose one.
func (l *queueLogs) adopt(log logr.Logger) {
	if !l.chosen && log.GetSink() != nil {
		l.use(log)
	}
}

func (l *queueLogs) storeFailed(err error) {
	if due(&l.store) {
		l.log().Error(err, "The store is failing; parked messages stay in it")
	}
}

func (l *queueLogs) saveFailed(err error) {
	if due(&l.saving) {
		l.log().Error(err, "Messages cannot be saved; they are only in memory")
	}
}

// due reports whether a line may be logged. The caller logs it, so that a slow
// logger holds up nobody else.
func due(limit *rate.Sometimes) (ok bool) {
	limit.Do(func() { ok = true })
	return ok
}
