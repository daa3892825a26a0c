// Package kubeevents records Kubernetes Events through a [flush.Queue] that you
// configure.
//
// The recorders of lastcall's manager already deliver their Events at a shutdown.
// Use this package if Events must also outlast an outage of the API server or a
// missing permission, if a lost Event should be an error, or if the program has
// no lastcall manager.
//
// The operator needs the same permission as for the manager's GetEventRecorder:
//
//	// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch
package kubeevents

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/eventqueue"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

type member = window.Member

// Recorder can stand in for what a manager's GetEventRecorder returns. Give it to
// the manager's Add, or call its OnShutdown from a hook.
//
// An Event that equals a recent one, apart from its objects' resource versions,
// raises that one's count. The first repeat is written at once. Later counts are
// written every 30 minutes, when the repeats end, by Flush, and at the shutdown.
type Recorder struct {
	member
	reporter eventqueue.Reporter
	series   *eventqueue.Series
}

var (
	_ events.EventRecorder = (*Recorder)(nil)
	_ flush.AppShutdown    = (*Recorder)(nil)
)

// NewRecorder returns a recorder whose Events name controller as their reporter,
// and whose queue is called "events/<controller>". It makes no request.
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
	series, err := eventqueue.NewSeries(eventqueue.Config{Name: "events/" + controller, REST: cfg, Options: opts}, eventqueue.ByContent)
	if err != nil {
		return nil, fmt.Errorf("kubeevents: %w", err)
	}
	return &Recorder{window.NewMember(series.Part()), eventqueue.NewReporter(scheme, controller), series}, nil
}

// Eventf records an Event about regarding; related may be nil. It never blocks.
// The note is cut to 1,024 bytes, and reason and action to 128. An empty action
// becomes the reason. An Event that is invalid, or that the queue has no room
// for, is logged and counted by the queue.
func (r *Recorder) Eventf(regarding, related runtime.Object, eventtype, reason, action, note string, args ...any) {
	r.AnnotatedEventf(regarding, related, nil, eventtype, reason, action, note, args...)
}

// AnnotatedEventf is like [Recorder.Eventf], and puts annotations on the Event.
func (r *Recorder) AnnotatedEventf(regarding, related runtime.Object, annotations map[string]string, eventtype, reason, action, note string, args ...any) {
	r.series.Record(r.reporter.Event(regarding, related, annotations, eventtype, reason, action, fmt.Sprintf(note, args...)))
}

// Start makes the recorder a Runnable; see [flush.Queue.Start].
func (r *Recorder) Start(ctx context.Context) error { return r.series.Part().Start(ctx) }

// NeedLeaderElection returns false: a standby records Events too.
func (r *Recorder) NeedLeaderElection() bool { return false }

// OnShutdown makes the recorder part of some state; see [flush.Queue.OnShutdown].
func (r *Recorder) OnShutdown(ctx context.Context) error { return r.series.OnShutdown(ctx) }

// Flush waits until the Events and counts recorded so far have been written.
func (r *Recorder) Flush(ctx context.Context) error { return r.series.Flush(ctx) }

// Stats returns the queue's accounts. Each new Event is one message, and so is
// each count that is due to be written, however many repeats it stands for.
func (r *Recorder) Stats() flush.Stats { return r.series.Stats() }
