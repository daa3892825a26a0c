// Package kubeevents records Kubernetes Events through a [flush.Queue], so that
// those recorded just before a shutdown still reach the API server, and any that
// do not are reported.
//
// The operator needs the same permission as for the stock recorder:
//
//	// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch
package kubeevents

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// maxSeries is how many different Events are remembered for folding.
const maxSeries = 4096

type member = window.Member

// Recorder replaces what a manager's GetEventRecorder returns. Give it to the
// manager's Add, or call its OnShutdown from a hook.
//
// An Event that equals one of the last 6 minutes in everything but its objects'
// resource versions raises that one's series count, which is written about once
// a second at most.
type Recorder struct {
	member
	queue                *flush.Queue[*message]
	scheme               *runtime.Scheme
	controller, instance string
	sized                bool // the queue has MaxBytes

	mu     sync.Mutex // held across Send, so that Flush covers what was folded
	recent *lru.Cache // of identity to the series' latest *message
}

var (
	_ flush.AppShutdown = (*Recorder)(nil)
)

// NewRecorder returns a recorder whose Events name controller as their reporter,
// and whose queue is called "events/<controller>". It makes no call.
//
// It ignores the rate limit in cfg, under which a backlog could not be written
// in time. Each of the queue's workers has at most 16 requests in flight instead.
func NewRecorder(cfg *rest.Config, scheme *runtime.Scheme, controller string, opts flush.QueueOptions) (*Recorder, error) {
	controller = strings.TrimSpace(controller)
	switch problems := validation.IsQualifiedName(controller); {
	case cfg == nil:
		return nil, errors.New("kubeevents: the rest.Config is nil")
	case scheme == nil:
		return nil, errors.New("kubeevents: the scheme is nil")
	case len(problems) > 0:
		return nil, fmt.Errorf("kubeevents: controller name %q: %s", controller, strings.Join(problems, "; "))
	}
	sink, err := newSink(cfg)
	if err != nil {
		return nil, fmt.Errorf("kubeevents: %w", err)
	}
	queue, err := flush.NewQueue("events/"+controller, sink, opts)
	if err != nil {
		return nil, fmt.Errorf("kubeevents: %w", err)
	}
	host, _ := os.Hostname() // the instance is valid without it
	return &Recorder{
		member:     window.MemberOf(queue),
		queue:      queue,
		scheme:     scheme,
		controller: controller,
		instance:   cut(controller+"-"+host, maxFieldBytes),
		sized:      opts.MaxBytes > 0,
		recent:     lru.New(maxSeries),
	}, nil
}

// Eventf records an Event about regarding; related may be nil. It never blocks.
// The note is cut to 1,024 bytes, and reason and action to 128. An Event that is
// invalid, or that the queue has no room for, is logged and counted by the queue.
func (r *Recorder) Eventf(regarding, related runtime.Object, eventtype, reason, action, note string, args ...any) {
	r.AnnotatedEventf(regarding, related, nil, eventtype, reason, action, note, args...)
}

// AnnotatedEventf is like [Recorder.Eventf], and puts annotations on the Event.
func (r *Recorder) AnnotatedEventf(regarding, related runtime.Object, annotations map[string]string, eventtype, reason, action, note string, args ...any) {
	rec := r.newRecord(regarding, related, annotations, eventtype, reason, action, fmt.Sprintf(note, args...))
	id := identify(rec)

	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	known, _ := r.recent.Get(id)
	var s *series
	switch last, _ := known.(*message); {
	case last == nil || !last.repeat(now):
		s = newSeries(rec.stamped(now))
	case last.taken.Load():
		s = last.series
	default:
		return // the message that is waiting will carry the new count
	}
	m := &message{series: s}
	m.sizing.Store(r.sized)
	r.recent.Add(id, m)
	if r.queue.Send(m) != nil {
		m.taken.Store(true)
	}
}

// Start makes the recorder a Runnable; see [flush.Queue.Start].
func (r *Recorder) Start(ctx context.Context) error { return r.queue.Start(ctx) }

// NeedLeaderElection returns false: a standby records Events too.
func (r *Recorder) NeedLeaderElection() bool { return false }

// OnShutdown makes the recorder part of some state; see [flush.Queue.OnShutdown].
func (r *Recorder) OnShutdown(ctx context.Context) error { return r.queue.OnShutdown(ctx) }

// Flush waits until the Events and counts recorded so far have been written.
func (r *Recorder) Flush(ctx context.Context) error { return r.queue.Flush(ctx) }

// Stats returns the queue's accounts. Repeats that were folded into one write
// are one message.
func (r *Recorder) Stats() flush.Stats { return r.queue.Stats() }
