package manager

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/eventqueue"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// These name the recorders' queues in logs, metrics and the report.
const (
	eventsQueue     = "events.k8s.io"
	coreEventsQueue = "events.core"
)

// queueEvents replaces the stock manager's recorders. Leader election keeps the
// stock one: its Events must not make a queue for a program that records none,
// nor keep a process that has lost the API server from exiting.
func (m *Manager) queueEvents(opts ctrl.Options) (err error) {
	m.plainStock = m.stock
	m.stock, err = withEventQueues(m.plainStock, m.plainStock.GetEventRecorder, opts, m.window)
	return err
}

// withEventQueues returns stock with recorders whose Events the window delivers.
//
// The result type of GetEventRecorder differs between versions of
// controller-runtime, so no source that builds on all of them can name it. The
// compiler infers it as R from the second argument, which is stock.GetEventRecorder.
func withEventQueues[R any](stock ctrl.Manager, _ func(string) R, opts ctrl.Options, w *window.Window) (ctrl.Manager, error) {
	if _, ok := any(&eventRecorder{}).(R); !ok {
		return nil, errors.New("this version of controller-runtime has an Event recorder that lastcall does not know; upgrade lastcall")
	}
	queues := newEventQueues(stock, opts.Logger.WithName("events"), w)
	customBroadcaster := opts.EventBroadcaster != nil //nolint:staticcheck // Programs still set it.
	return any(recordingManager[R]{stock, queues, customBroadcaster}).(ctrl.Manager), nil
}

// recordingManager is the stock manager with its two recorders replaced.
type recordingManager[R any] struct {
	ctrl.Manager
	queues            *eventQueues
	customBroadcaster bool
}

// GetEventRecorder returns a recorder of events.k8s.io Events.
func (m recordingManager[R]) GetEventRecorder(name string) R {
	return any(&eventRecorder{m.queues, eventqueue.NewReporter(m.GetScheme(), name)}).(R)
}

// GetEventRecorderFor returns a recorder of core/v1 Events. As on the stock
// manager, it is the only one that uses a custom broadcaster.
func (m recordingManager[R]) GetEventRecorderFor(name string) record.EventRecorder {
	if m.customBroadcaster {
		return m.Manager.GetEventRecorderFor(name) //nolint:staticcheck // This is the old API.
	}
	return &coreEventRecorder{m.queues, m.GetScheme(), name}
}

// eventQueues holds one queue for each API, which all its recorders share. A queue
// is made by its first Event.
type eventQueues struct {
	log    logr.Logger
	series func() (*eventqueue.Series, error)
	core   func() (*eventqueue.Correlator, error)
}

func newEventQueues(stock ctrl.Manager, log logr.Logger, w *window.Window) *eventQueues {
	config := func(name string) eventqueue.Config {
		return eventqueue.Config{Name: name, REST: stock.GetConfig(), Options: flush.QueueOptions{Logger: w.PlainLog()}, BestEffort: true}
	}
	return &eventQueues{
		log: log,
		series: onFirstEvent(w, func() (*eventqueue.Series, error) {
			return eventqueue.NewSeries(config(eventsQueue), eventqueue.AsClientGo)
		}),
		core: onFirstEvent(w, func() (*eventqueue.Correlator, error) {
			return eventqueue.NewCorrelator(config(coreEventsQueue))
		}),
	}
}

// onFirstEvent returns a function that, once, makes a queue and gives it to the window.
func onFirstEvent[Q interface{ Part() *window.Part }](w *window.Window, newQueue func() (Q, error)) func() (Q, error) {
	return sync.OnceValues(func() (Q, error) {
		q, err := newQueue()
		if err != nil {
			return q, err
		}
		// If the window has closed its queues, this one closes too. It then logs
		// and counts the Events that it refuses, as they do.
		if held := q.Part().Queue; !w.Hold(held) {
			held.BeginShutdown(budget.PlanToLeave(time.Now(), ErrShuttingDown))
			err = held.Close()
		}
		return q, err
	})
}

// eventRecorder has the methods of the new API's recorder in every supported
// version of controller-runtime.
type eventRecorder struct {
	queues   *eventQueues
	reporter eventqueue.Reporter
}

func (r *eventRecorder) Eventf(regarding, related runtime.Object, eventType, reason, action, note string, args ...any) {
	r.AnnotatedEventf(regarding, related, nil, eventType, reason, action, note, args...)
}

func (r *eventRecorder) AnnotatedEventf(regarding, related runtime.Object, annotations map[string]string, eventType, reason, action, note string, args ...any) {
	e := r.reporter.Event(regarding, related, annotations, eventType, reason, action, fmt.Sprintf(note, args...))
	r.queues.log.V(1).Info("Event occurred", "object", e.Event.Regarding, "type", eventType, "reason", reason, "action", action, "note", e.Event.Note)
	series, err := r.queues.series()
	if err != nil {
		r.queues.log.Error(err, "Cannot record an Event", "reason", reason)
		return
	}
	series.Record(e)
}

// coreEventRecorder is the old API's recorder.
type coreEventRecorder struct {
	queues    *eventQueues
	scheme    *runtime.Scheme
	component string
}

func (r *coreEventRecorder) Event(object runtime.Object, eventType, reason, message string) {
	r.AnnotatedEventf(object, nil, eventType, reason, "%s", message)
}

func (r *coreEventRecorder) Eventf(object runtime.Object, eventType, reason, format string, args ...any) {
	r.AnnotatedEventf(object, nil, eventType, reason, format, args...)
}

func (r *coreEventRecorder) AnnotatedEventf(object runtime.Object, annotations map[string]string, eventType, reason, format string, args ...any) {
	e := eventqueue.NewCoreEvent(r.scheme, r.component, object, annotations, eventType, reason, fmt.Sprintf(format, args...))
	r.queues.log.V(1).Info("Event occurred", "object", e.Event.InvolvedObject, "type", eventType, "reason", reason, "message", e.Event.Message)
	core, err := r.queues.core()
	if err != nil {
		r.queues.log.Error(err, "Cannot record an Event", "reason", reason)
		return
	}
	core.Record(e)
}
