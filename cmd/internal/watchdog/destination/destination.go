// Package destination sends the watchdog's reports to the log, a metric, an
// Event, and any of Telegram, Slack and HTTP.
package destination

import (
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/relay"
	"github.com/lastcall-k8s/lastcall/flush"
)

// Set is all the destinations. Each has its own queue, so that one that is down
// does not stop the others. An incident's Event is its receipt.
type Set struct {
	log    logr.Logger
	total  *reportCounter
	events *events
	chats  *folder
	http   *flush.Queue[httpMessage] // nil if not configured
}

// New builds the configured destinations and adds their queues to the manager,
// which delivers or parks what they hold at shutdown. installation is the same
// for replicas that share a lease, and differs for other watchdogs.
func New(mgr ctrl.Manager, opts *Options, installation string) (*Set, error) {
	store, storeErr := opts.store(mgr.GetConfig())
	telegram, telegramErr := opts.telegram()
	slack, slackErr := opts.slack()
	http, httpErr := opts.http()
	if err := errors.Join(storeErr, telegramErr, slackErr, httpErr); err != nil {
		return nil, err
	}

	s := &Set{log: mgr.GetLogger().WithName("watchdog"), total: newReportCounter()}
	all := &queues{mgr: mgr, log: s.log, opts: flush.QueueOptions{Store: store}}
	telegramQueue, slackQueue := addQueue(all, "telegram", telegram), addQueue(all, "slack", slack)
	s.chats = newFolder(func(text string) bool {
		byTelegram, bySlack := send(telegramQueue, text), send(slackQueue, text)
		return byTelegram && bySlack
	})
	s.http = addQueue(all, "http", http)

	var err error
	if s.events, err = newEvents(mgr.GetConfig(), installation, all.opts, all.sync); err != nil {
		return nil, err
	}
	// lastcall: this hook runs when no more reports can come, and before the queues close.
	counts := flush.NewRunnable("chat counts", flush.AfterDrain(s.chats))
	return s, errors.Join(all.err, metrics.Registry.Register(s.total), mgr.Add(s.events.queue), mgr.Add(s.events.confirmations), mgr.Add(counts))
}

// queues holds the queues of the destinations outside the cluster.
type queues struct {
	mgr   ctrl.Manager
	log   logr.Logger
	opts  flush.QueueOptions
	syncs []func(context.Context) error
	err   error
}

// addQueue returns nil for a nil sink, and after an error, which it keeps in all.
func addQueue[T any](all *queues, name string, sink flush.Sink[T]) *flush.Queue[T] {
	if sink == nil || all.err != nil {
		return nil
	}
	queue, err := flush.NewQueue(name, sink, all.opts)
	if all.err = err; err != nil {
		return nil
	}
	all.log.Info("Sending reports", "destination", name)
	sync := queue.Sync
	if all.opts.Store == nil {
		sync = func(ctx context.Context) error { return awaitDelivery(ctx, queue) }
	}
	all.syncs, all.err = append(all.syncs, sync), all.mgr.Add(queue)
	return queue
}

// awaitDelivery waits until the queue is empty. Flush alone would pass over a message
// that is set aside, and with no store such a message may yet be abandoned.
func awaitDelivery[T any](ctx context.Context, queue *flush.Queue[T]) error {
	for {
		accepted := queue.Stats().Accepted
		if err := queue.Flush(ctx); err != nil {
			return err
		}
		switch now := queue.Stats(); {
		case now.Pending == 0:
			return nil
		case now.Accepted == accepted:
			return errors.New("a report is set aside")
		}
	}
}

// sync returns nil once what has been sent is delivered or saved.
func (all *queues) sync(ctx context.Context) error {
	for _, sync := range all.syncs {
		if err := sync(ctx); err != nil {
			return err
		}
	}
	return nil
}

// send reports false if the queue has refused the message, which it counts and logs itself.
func send[T any](queue *flush.Queue[T], message T) bool {
	return queue == nil || queue.Send(message) == nil
}

// Report sends an incident everywhere. It does not block.
func (s *Set) Report(i incident.Incident) {
	s.log.Info("Container did not stop cleanly", "reason", i.Reason, "namespace", i.Namespace,
		"workload", i.Workload.Kind+"/"+i.Workload.Name, "pod", i.Pod, "container", i.Container,
		"gracePeriod", (time.Duration(i.GracePeriodSeconds) * time.Second).String(), "id", i.ID, "text", i.Text)
	s.total.count(i)
	byChats, byHTTP := s.chats.add(i), send(s.http, httpMessage{Incident: i})
	s.events.record(i, byChats && byHTTP) // This comes last, because the Event waits for the messages above.
}

// Receipt looks for an incident's Event.
func (s *Set) Receipt(ctx context.Context, i incident.Incident) relay.Receipt {
	return s.events.find(ctx, i)
}

// FlushReceipts writes the Events of all reports so far. It is for the shutdown.
func (s *Set) FlushReceipts(ctx context.Context) { s.events.flush(ctx) }
