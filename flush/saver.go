package flush

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/lastcall-k8s/lastcall/flush/internal/blobs"
	"github.com/lastcall-k8s/lastcall/flush/internal/ledger"
	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/guard"
)

const (
	// headStart is how long Sync lets a destination that seems well take the
	// messages, before they are written to the store.
	headStart = 25 * time.Millisecond
	// From the signal on, a message is saved once it has been pending this long.
	saveAfterSignal = 250 * time.Millisecond
	// parkInterval lets what a drain still sends gather, or each message would get
	// a blob of its own. moveInterval does the same for rejected messages.
	parkInterval = 20 * time.Millisecond
	moveInterval = time.Minute

	// A save that has failed is repeated after these pauses, or when Sync asks.
	saveRetry            = time.Second
	saveRetryAfterSignal = 100 * time.Millisecond
	// stalledSave is how long a write may have run before parking starts it afresh.
	stalledSave = 2 * time.Second
)

// saver writes pending messages to the store. A save takes all that are not yet
// there, so callers of Sync share it.
type saver[T any] struct {
	ledger    *ledger.Ledger[message[T]]
	keeper    *blobs.Keeper
	syncAfter time.Duration
	logs      *queueLogs

	mu   sync.Mutex
	last save
}

// save is one write of the saver.
type save struct {
	began, ended time.Time
	cancel       context.CancelFunc
	err          error // While it runs, this is that of the one before.
}

func (s *saver[T]) run(life context.Context) {
	guard.Detach()
	var nextMove time.Time
	watch(life, s.ledger, func(status ledger.Status, now time.Time) (bool, time.Time) {
		due := s.due(status)
		switch {
		case status.GivenUp > 0 && (status.Begun() || !now.Before(nextMove)):
			nextMove = now.Add(moveInterval)
			s.moveGivenUp(life)
		case !due.IsZero() && !now.Before(due):
			s.save(life)
		case status.GivenUp > 0:
			return false, earliest(due, nextMove)
		default:
			return false, due
		}
		return false, now
	})
}

// due returns when the next save is, or never.
func (s *saver[T]) due(status ledger.Status) time.Time {
	if status.Unsaved == 0 {
		return never
	}
	last := s.lastSave()
	due, retry := status.UnsavedSince.Add(s.syncAfter), saveRetry
	if status.Stage >= ledger.Signalled {
		due, retry = earliest(due, status.UnsavedSince.Add(saveAfterSignal)), saveRetryAfterSignal
	}
	if status.Stage >= ledger.Stopping {
		due = budget.Latest(status.UnsavedSince, last.began.Add(parkInterval))
	}
	if last.err != nil {
		due = budget.Latest(due, last.ended.Add(retry))
	}
	switch {
	case !status.SyncWaits:
		return due
	case status.SinkErr != nil:
		return status.UnsavedSince
	default:
		return earliest(due, earliest(status.WaitingSince, status.UnsavedSince).Add(headStart))
	}
}

func (s *saver[T]) save(life context.Context) {
	messages := s.ledger.Unsaved(blobs.SaveBytes)
	if len(messages) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(life)
	defer cancel()
	s.mu.Lock()
	s.last = save{began: time.Now(), cancel: cancel, err: s.last.err}
	s.mu.Unlock()

	safe, err := s.keeper.Save(ctx, messages[0].Sent, recordsOf(messages))
	if ctx.Err() != nil { // The store has not failed; the write was only cut short.
		err = nil
	}
	s.mu.Lock()
	s.last.ended, s.last.err = time.Now(), err
	s.mu.Unlock()

	saved := messages[:0]
	for i, m := range messages {
		if safe[i] {
			saved = append(saved, m)
		}
	}
	s.ledger.Saved(saved, err)
	// The callers of Sync that this has released often send again at once. If they
	// run first, they share the next write, and need not wait for the one after it.
	runtime.Gosched()
	if err != nil {
		s.logs.saveFailed(err)
	}
}

func (s *saver[T]) lastSave() save {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

// restartIfStalled keeps a write that hangs from using up the time for parking.
func (s *saver[T]) restartIfStalled() {
	if last := s.lastSave(); last.cancel != nil && time.Since(last.began) >= stalledSave {
		last.cancel()
	}
}

// moveGivenUp moves the messages that have failed for too long to NAME/rejected.
func (s *saver[T]) moveGivenUp(ctx context.Context) {
	messages := s.ledger.GivenUp()
	if len(messages) == 0 {
		return
	}
	n, err := s.keeper.Reject(ctx, recordsOf(messages))
	s.ledger.Moved(messages[:n], messages[n:], time.Now())
	s.logs.moved(n, err)
}

func recordsOf[T any](messages []*ledger.Message[message[T]]) []*blobs.Record {
	records := make([]*blobs.Record, len(messages))
	for i, m := range messages {
		records[i] = m.Payload.record
	}
	return records
}
