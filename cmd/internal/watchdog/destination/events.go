package destination

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/relay"
	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/apiconfig"
)

// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;get;patch

const (
	reporter     = "lastcall-watchdog"
	eventWorkers = 8
	// maxEventDelay bounds an Event's wait for a destination that is down.
	maxEventDelay = 5 * time.Second
	// undelivered is the annotation of an Event that is not yet a receipt.
	undelivered = "lastcall-k8s.github.io/undelivered"
	// The API server refuses longer values.
	maxNoteBytes     = 1024
	maxInstanceBytes = 128
)

// events writes one Event for each incident, under a name that every replica
// derives in the same way.
//
// The Event is the incident's receipt: it tells other processes that they need not
// report it. That is true only once the other destinations' messages are delivered
// or saved. If that takes long, the Event is written with the annotation
// [undelivered], which a confirmation removes later.
type events struct {
	client                 eventsclient.EventsGetter
	queue                  *flush.Queue[eventMessage]
	confirmations          *flush.Queue[types.NamespacedName]
	installation, instance string
	syncOthers             func(context.Context) error

	// waiting ends when a leader has stepped down. What is not safe by then is left
	// to the next leader.
	waiting     context.Context
	stopWaiting context.CancelFunc
}

// eventMessage and the queue's name are those of the first release, so that the
// Events that it parked are still delivered.
type eventMessage struct {
	Event eventsv1.Event `json:"event"`
}

func newEvents(cfg *rest.Config, installation string, opts flush.QueueOptions, syncOthers func(context.Context) error) (*events, error) {
	cfg, httpClient, err := apiconfig.Prepare(cfg)
	if err != nil {
		return nil, err
	}
	client, err := eventsclient.NewForConfigAndClient(cfg, httpClient)
	if err != nil {
		return nil, err
	}
	host, _ := os.Hostname() // The instance is valid without it.
	e := &events{client: client, installation: installation, instance: cut(reporter+"-"+host, maxInstanceBytes), syncOthers: syncOthers}
	e.waiting, e.stopWaiting = context.WithCancel(context.Background())
	if e.confirmations, err = flush.NewQueue("confirmations/"+reporter, flush.SinkFunc[types.NamespacedName](e.confirm), opts); err != nil {
		return nil, err
	}
	opts.Workers = eventWorkers
	e.queue, err = flush.NewQueue("events/"+reporter, flush.SinkFunc[eventMessage](e.deliver), opts)
	return e, err
}

// record queues an incident's Event. Unless the queues of all other destinations have
// taken the report, the Event never becomes a receipt.
func (e *events) record(i incident.Incident, takenByOthers bool) {
	event := e.eventOf(i)
	if !takenByOthers {
		metav1.SetMetaDataAnnotation(&event.ObjectMeta, undelivered, "true")
	}
	send(e.queue, eventMessage{*event})
}

// eventOf leaves the workload out of the Event's name, since replicas may differ
// on the workload of a Pod whose owners have just been deleted.
func (e *events) eventOf(i incident.Incident) *eventsv1.Event {
	sum := sha256.Sum256([]byte(e.installation + "/" + i.ID))
	containers := "spec.containers"
	if i.InitContainer {
		containers = "spec.initContainers"
	}
	return &eventsv1.Event{
		ObjectMeta:          metav1.ObjectMeta{Namespace: i.Namespace, Name: fmt.Sprintf("%s.%x", reporter, sum[:16])},
		EventTime:           metav1.NowMicro(),
		ReportingController: reporter, ReportingInstance: e.instance,
		Type: corev1.EventTypeWarning, Reason: string(i.Reason), Action: "Stopping", Note: cut(i.Text, maxNoteBytes),
		Regarding: corev1.ObjectReference{
			APIVersion: i.Workload.APIVersion, Kind: i.Workload.Kind, Namespace: i.Namespace, Name: i.Workload.Name, UID: i.Workload.UID,
		},
		Related: &corev1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: i.Namespace, Name: i.Pod, UID: i.PodUID,
			FieldPath: containers + "{" + i.Container + "}",
		},
	}
}

func cut(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// deliver writes the first Event of the batch.
func (e *events) deliver(ctx context.Context, batch []flush.Item[eventMessage]) (int, error) {
	wait, cancel := context.WithDeadline(ctx, batch[0].Time.Add(maxEventDelay))
	defer cancel()
	event := batch[0].Value.Event.DeepCopy()
	wasRefused := metav1.HasAnnotation(event.ObjectMeta, undelivered)
	isSafe := !wasRefused && e.awaitOthers(wait) == nil
	if !isSafe {
		metav1.SetMetaDataAnnotation(&event.ObjectMeta, undelivered, "true")
	}
	switch _, err := e.client.Events(event.Namespace).Create(ctx, event, metav1.CreateOptions{}); {
	case err == nil && isSafe:
		return 1, nil
	case err == nil || says(err, apierrors.IsAlreadyExists): // Another process may have left it undelivered.
		if !wasRefused {
			send(e.confirmations, types.NamespacedName{Namespace: event.Namespace, Name: event.Name})
		}
		return 1, nil
	case refused(err):
		return 0, flush.Permanent(err)
	default:
		return 0, err
	}
}

func (e *events) awaitOthers(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.waiting, cancel)()
	return e.syncOthers(ctx)
}

// confirm turns Events into receipts, once the other destinations' messages are safe.
func (e *events) confirm(ctx context.Context, batch []flush.Item[types.NamespacedName]) (int, error) {
	if err := e.awaitOthers(ctx); err != nil {
		if _, isLost := errors.AsType[*flush.AbandonedError](err); isLost || e.waiting.Err() != nil {
			return len(batch), nil // There is nothing to confirm, and the other queues count their own loss.
		}
		// The cause is left out, or this queue would obey another destination's request to wait.
		return 0, errors.New("still waiting for the other destinations")
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, undelivered)
	for n, item := range batch {
		switch _, err := e.client.Events(item.Value.Namespace).Patch(ctx, item.Value.Name, types.MergePatchType, patch, metav1.PatchOptions{}); {
		case err == nil || says(err, apierrors.IsNotFound): // Events expire.
		case refused(err):
			return n, flush.Permanent(err)
		default:
			return n, err
		}
	}
	return len(batch), nil
}

// says reports whether the API server itself has given an answer of some kind.
// client-go makes up such errors from the status of a proxy's page too.
func says(err error, isKind func(error) bool) bool {
	return isKind(err) && !apierrors.IsUnexpectedServerError(err)
}

// refused reports whether the API server will not take this Event. That is usual
// in a namespace that is being deleted, and must not hold up other Events.
func refused(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	switch status.Status().Code {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusUnprocessableEntity:
		return true
	}
	return false
}

// find begins with a dry run of the write. Unlike a read, that also shows whether
// the Event could have been written.
func (e *events) find(ctx context.Context, i incident.Incident) relay.Receipt {
	client, event := e.client.Events(i.Namespace), e.eventOf(i)
	_, err := client.Create(ctx, event, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err == nil {
		return relay.Absent
	}
	if apierrors.IsAlreadyExists(err) {
		event, err = client.Get(ctx, event.Name, metav1.GetOptions{})
	}
	switch {
	case refused(err):
		return relay.Impossible
	case err != nil:
		return relay.Unknown
	case metav1.HasAnnotation(event.ObjectMeta, undelivered):
		return relay.Undelivered
	}
	return relay.Present
}

// flush drops its errors, because each queue goes on trying and reports what it loses.
func (e *events) flush(ctx context.Context) {
	_ = e.queue.Flush(ctx)
	_ = e.confirmations.Flush(ctx)
	e.stopWaiting()
}
