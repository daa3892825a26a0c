package flush

import (
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"

	"github.com/lastcall-k8s/lastcall/flush/internal/ledger"
	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/process"
)

// longOutage is when a passing failure, or a wait, becomes worth an error in the log.
const longOutage = time.Minute

// queueLogs writes a queue's lines, with a rate limit for each that can repeat.
type queueLogs struct {
	// Whatever can log keeps the queue on the process's list by this reference.
	queue *process.Queue

	full, closed, unfit                            rate.Sometimes
	rejected, setAside, waiting, failing, retrying rate.Sometimes
	store, saving                                  rate.Sometimes
}

func newQueueLogs() *queueLogs {
	l := &queueLogs{}
	for _, limit := range []*rate.Sometimes{&l.full, &l.closed, &l.unfit, &l.rejected, &l.setAside, &l.waiting, &l.failing, &l.retrying} {
		limit.Interval = 10 * time.Second
	}
	l.store.Interval, l.saving.Interval = time.Minute, time.Minute
	return l
}

func (l *queueLogs) log() logr.Logger { return l.queue.Log() }

// refused does not wait for the logger at all, since Send never blocks.
func (l *queueLogs) refused(err error, total int64) {
	limit := &l.unfit
	switch {
	case errors.Is(err, ErrFull):
		limit = &l.full
	case errors.Is(err, ErrClosed):
		limit = &l.closed
	}
	if due(limit) {
		l.queue.LogLater().Error(err, "Message refused", "refused", total)
	}
}

// failure logs an answer of the sink that counted against the message with this ID.
func (l *queueLogs) failure(a ledger.Answer, outcome ledger.Outcome, id string, status ledger.Status) {
	logError := func(limit *rate.Sometimes, text string, keysAndValues ...any) {
		if due(limit) {
			l.log().Error(a.Err, text, append(keysAndValues, guard.PanicStack(a.Err)...)...)
		}
	}
	switch {
	case outcome == ledger.Rejected:
		logError(&l.rejected, "Message rejected", "id", id, "rejected", status.Rejected)
	case a.Wait > longOutage:
		logError(&l.waiting, "The destination asks for a long wait; keeping the messages", "wait", a.Wait.String(), "pending", status.Pending)
	case outcome == ledger.SetAside:
		logError(&l.setAside, "A message keeps failing; it is set aside", "id", id)
	case a.BadDestination || a.End == ledger.Crashed || time.Since(status.SilentSince) >= longOutage:
		logError(&l.failing, "Delivery is failing; keeping the messages", "pending", status.Pending)
	case due(&l.retrying):
		l.log().Info("Delivery will be retried", "cause", a.Err.Error(), "pending", status.Pending)
	}
}

func (l *queueLogs) moved(count int, err error) {
	movedTo := l.queue.Name + "/rejected"
	if count > 0 {
		l.log().Error(nil, "Messages rejected after failing for an hour", "count", count, "movedTo", movedTo)
	}
	if err != nil {
		l.log().Error(err, "Messages that keep failing cannot be moved; keeping them", "movedTo", movedTo)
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

// summary logs what a queue that has closed did not deliver.
func (l *queueLogs) summary(s ledger.Status) {
	if s.Parked > 0 {
		l.log().Info("Messages parked", "count", s.Parked)
	}
	if s.Abandoned > 0 {
		// The count is in the message, where people search for it.
		l.log().Error(s.LossCause, fmt.Sprintf("%d message(s) abandoned", s.Abandoned), "count", s.Abandoned)
	}
	if s.Rejected+s.Refused > 0 {
		l.log().Error(nil, "Messages were rejected or refused", "rejected", s.Rejected, "refused", s.Refused)
	}
}

// due reports whether a line may be logged. The caller logs it, so that a slow
// logger holds up nobody else.
func due(limit *rate.Sometimes) (ok bool) {
	limit.Do(func() { ok = true })
	return ok
}
