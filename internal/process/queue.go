package process

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/guard"
)

// Counts is flush.Stats.
type Counts struct {
	Accepted, Delivered, Rejected, Parked, Abandoned, Pending, Refused int64
}

// Lost counts the messages that the destination will never get.
func (c Counts) Lost() int64 { return c.Rejected + c.Abandoned + c.Refused }

// Driver is what a shutdown needs of a flush.Queue.
type Driver interface {
	Counts() Counts
	Flush(context.Context) error
	// SaveSoon says that the signal has come, and that SIGKILL may follow soon.
	SaveSoon()
	// Save is for a queue that no shutdown holds. It saves what is pending, if there
	// is a store, and returns how many messages are then only in memory. The queue
	// goes on working.
	Save(context.Context) (unsaved int64)
	// BeginShutdown tells the queue how much time it has left. It stays open. A
	// later plan counts only where it is shorter.
	BeginShutdown(budget.Plan)
	ShutdownBegun() bool
	// Finish follows BeginShutdown, when only the sinks of other queues can still
	// send. It returns, within the plan, when the messages so far have left. The
	// queue stays open, and Finish may be called again.
	Finish()
	// Close follows BeginShutdown. It refuses further messages, and returns, within
	// the plan, when nothing is pending. The error says what was abandoned.
	Close() error
}

// Queue is a flush.Queue as the process knows it.
type Queue struct {
	Driver
	Name string

	log       *guard.Log
	holder    atomic.Pointer[Holder] // It is the last one that was given the queue.
	feeder    atomic.Pointer[Feeder]
	closed    atomic.Bool
	released  chan struct{}          // The lock of holders guards its closing.
	accounted atomic.Pointer[Counts] // A later report need not repeat these.
}

// Feeder describes an Event recorder to the shutdown of its queue.
type Feeder struct {
	// SendWithheld sends the counts of repeats that the recorder holds back.
	SendWithheld func()
	// BestEffort marks a queue that the program has not asked for. It uses nothing
	// of the program's, so it closes after the AfterFlush hooks. What it loses is
	// reported, but is no error.
	BestEffort bool
}

// NewQueue adds a queue to the process's list, which does not keep it alive. If log
// is not set, the queue logs where the shutdown that holds it does, or to [Log].
func NewQueue(name string, d Driver, log logr.Logger) *Queue {
	q := &Queue{Driver: d, Name: name, released: make(chan struct{})}
	q.log = guard.NewLog(func() logr.Logger { return q.chooseLog(log).WithValues("queue", name) })
	q.SetFeeder(Feeder{SendWithheld: func() {}})
	queues.add(q)
	return q
}

func (q *Queue) chooseLog(given logr.Logger) logr.Logger {
	if given.GetSink() != nil {
		return given
	}
	if h := q.holder.Load(); h != nil {
		return h.shutdown.PlainLog()
	}
	return Log()
}

// Log returns the queue's logger, which waits only a moment for one that blocks.
func (q *Queue) Log() logr.Logger { return q.log.Logger() }

// LogLater returns the same logger for a caller that must not wait at all.
func (q *Queue) LogLater() logr.Logger { return q.log.Later() }

// FlushLog waits until the queue's lines have been written, or ctx has ended.
func (q *Queue) FlushLog(ctx context.Context) { q.log.Flush(ctx) }

// SetFeeder is called once, by the recorder that has made the queue.
func (q *Queue) SetFeeder(f Feeder) { q.feeder.Store(&f) }

// SendWithheld calls [Feeder.SendWithheld].
func (q *Queue) SendWithheld() { q.feeder.Load().SendWithheld() }

// BestEffort returns [Feeder.BestEffort].
func (q *Queue) BestEffort() bool { return q.feeder.Load().BestEffort }

// Closed reports whether Close has been called. A feeder holds nothing back from then on.
func (q *Queue) Closed() bool { return q.closed.Load() }

// Close is [Driver.Close], with the messages that the feeder has held back.
func (q *Queue) Close() error {
	q.closed.Store(true)
	q.SendWithheld()
	if err := q.Driver.Close(); !q.BestEffort() {
		return err
	}
	return nil
}

// Released returns a channel that is closed by [Release].
func (q *Queue) Released() <-chan struct{} { return q.released }

func (q *Queue) isReleased() bool {
	select {
	case <-q.released:
		return true
	default:
		return false
	}
}

// isGone reports whether the queue has been released, and has nothing for a report.
func (q *Queue) isGone() bool {
	counts := q.Counts()
	return q.isReleased() && counts.Abandoned+counts.Rejected == 0
}

// Account returns the counts, and whether they have changed since the last call.
func (q *Queue) Account() (counts Counts, changed bool) {
	counts = q.Counts()
	before := q.accounted.Swap(new(counts))
	return counts, before == nil || *before != counts
}

// Queues returns the queues of the process.
func Queues() []*Queue { return queues.all() }

var queues queueList

type queueList struct {
	mu   sync.Mutex
	refs []weak.Pointer[Queue]
}

func (l *queueList) add(q *Queue) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.refs) == cap(l.refs) {
		l.refs = slices.DeleteFunc(l.refs, func(ref weak.Pointer[Queue]) bool { return ref.Value() == nil })
		l.refs = slices.Grow(l.refs, len(l.refs))
	}
	l.refs = append(l.refs, weak.Make(q))
}

func (l *queueList) remove(q *Queue) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refs = slices.DeleteFunc(l.refs, func(ref weak.Pointer[Queue]) bool { return ref.Value() == q })
}

func (l *queueList) all() []*Queue {
	l.mu.Lock()
	defer l.mu.Unlock()
	var found []*Queue
	for _, ref := range l.refs {
		if q := ref.Value(); q != nil {
			found = append(found, q)
		}
	}
	return found
}
