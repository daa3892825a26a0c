package flush

import (
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"

	"github.com/lastcall-k8s/lastcall/internal/process"
)

// queueLogs is a queue's logger, with a rate limit for each line that can repeat.
type queueLogs struct {
	queue *process.Queue

	full, closed, rejected, retrying, failing, store, saving rate.Sometimes
}

func newQueueLogs() *queueLogs {
	l := &queueLogs{}
	for _, limit := range []*rate.Sometimes{&l.full, &l.closed, &l.rejected, &l.retrying, &l.failing} {
		limit.Interval = 10 * time.Second
	}
	l.store.Interval, l.saving.Interval = time.Minute, time.Minute
	return l
}

func (l *queueLogs) log() logr.Logger { return l.queue.Log() }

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
