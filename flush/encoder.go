package flush

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// slowEncoding is how long the saver waits for one value's JSON before it goes
	// on with the next. The value is still saved if its JSON comes later.
	slowEncoding = 100 * time.Millisecond
	// hungEncoding is how long Sync and parking wait for it.
	hungEncoding = 5 * time.Second
)

var errEncodingHangs = fmt.Errorf("encoding a message as JSON takes more than %v", hungEncoding)

// encoder turns values into JSON. That runs the user's code, so it is done on a
// goroutine that can be left behind.
type encoder[T any] struct {
	ledger *ledger[T]
	stamp  stamp[T]
	logs   *queueLogs
}

// encoderRun is the progress of one such goroutine.
type encoderRun[T any] struct {
	mu      sync.Mutex
	next    int        // the index of the entry that it is working on
	encoded []entry[T] // the earlier entries that are fit to be saved
	size    int
	ended   bool
	hung    *time.Timer // set once it has been left behind
}

// encodeSome encodes the first entries, until they fill a blob or one is slow.
// It tells the ledger of those that cannot be saved.
func (enc encoder[T]) encodeSome(ctx context.Context, entries []entry[T]) (encoded, rest []entry[T]) {
	run := &encoderRun[T]{}
	finished := make(chan struct{})
	go func(e entry[T]) {
		for more := true; more; {
			e, more = enc.encodeOne(run, entries, e)
		}
		close(finished)
	}(entries[0])
	for seen := 0; ; {
		select {
		case <-finished:
		case <-ctx.Done():
		case <-time.After(slowEncoding):
		}
		run.mu.Lock()
		next, ended := run.next, run.ended
		if stalled := next == seen || ctx.Err() != nil; stalled && !ended {
			enc.leaveBehind(run, entries[next])
			next, ended = next+1, true
		}
		run.mu.Unlock()
		if ended {
			return run.encoded, entries[next:]
		}
		seen = next
	}
}

// leaveBehind needs the run's lock.
func (enc encoder[T]) leaveBehind(run *encoderRun[T], slow entry[T]) {
	run.hung = time.AfterFunc(hungEncoding, func() {
		enc.logs.saveFailed(errEncodingHangs)
		run.mu.Lock()
		defer run.mu.Unlock()
		if !run.ended {
			enc.ledger.markUnsavable(slow, errEncodingHangs)
		}
	})
}

// encodeOne encodes e, and returns the next entry if the run goes on. Once the
// run is left behind, entries is no longer its to read.
func (enc encoder[T]) encodeOne(run *encoderRun[T], entries []entry[T], e entry[T]) (next entry[T], more bool) {
	var err error
	wanted := e.record.fate() == stillPending
	if wanted && e.record.encoded == nil {
		if e.record.encoded, err = encodeMessage(enc.stamp.item(&e)); err != nil {
			enc.logs.saveFailed(err)
		}
	}
	run.mu.Lock()
	defer run.mu.Unlock()
	switch {
	case err != nil:
		enc.ledger.markUnsavable(e, err)
	case !wanted:
	case run.hung != nil:
		enc.ledger.putBack(e) // the next round finds it encoded
	default:
		run.encoded, run.size = append(run.encoded, e), run.size+len(e.record.encoded)
	}
	if run.hung != nil {
		run.hung.Stop()
	}
	run.next++
	if run.ended = run.hung != nil || run.next == len(entries) || run.size >= blobBytes; !run.ended {
		next = entries[run.next]
	}
	return next, !run.ended
}
