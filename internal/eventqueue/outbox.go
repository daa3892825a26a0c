package eventqueue

import (
	"context"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/process"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// Config describes the queue behind a folder.
type Config struct {
	// Name is the queue's.
	Name    string
	REST    *rest.Config
	Options flush.QueueOptions
	// BestEffort is for a program that has not asked for a queue. An Event that the
	// API server refuses is then rejected, even if a person could mend the cause.
	// The shutdown waits only while Events are getting through, and a lost Event is
	// logged and counted but is no error.
	BestEffort bool
}

// Outbox is a queue of Events, and the counts that are held back from it.
type Outbox[M message] struct {
	queue *flush.Queue[M]
	sink  *sink[M]
	part  *window.Part

	mu   sync.Mutex
	held map[string]M // by Event name
}

func newOutbox[M message](cfg Config, api api) (*Outbox[M], error) {
	client, err := newClient(cfg.REST, api)
	if err != nil {
		return nil, err
	}
	o := &Outbox[M]{sink: newSink[M](client, cfg.BestEffort), held: map[string]M{}}
	if o.queue, err = flush.NewQueue(cfg.Name, o.sink, cfg.Options); err != nil {
		return nil, err
	}
	o.part = window.PartOf(o.queue)
	o.part.Queue.SetFeeder(process.Feeder{SendWithheld: o.releaseAll, BestEffort: cfg.BestEffort})
	return o, nil
}

// Part returns what a window needs to close the outbox.
func (o *Outbox[M]) Part() *window.Part { return o.part }

// Stats returns the queue's accounts.
func (o *Outbox[M]) Stats() flush.Stats { return o.queue.Stats() }

// Flush waits until the Events and counts recorded so far have been written.
func (o *Outbox[M]) Flush(ctx context.Context) error {
	o.releaseAll()
	return o.queue.Flush(ctx)
}

// OnShutdown is [flush.Queue.OnShutdown], with the final counts.
func (o *Outbox[M]) OnShutdown(ctx context.Context) error { return o.queue.OnShutdown(ctx) }

// send queues m, which replaces any lower count that is held.
func (o *Outbox[M]) send(m M) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sendLocked(m)
}

func (o *Outbox[M]) sendLocked(m M) {
	delete(o.held, m.name())
	o.sink.untried.add(m)
	if o.queue.Send(m) != nil { // The queue logs and counts what it refuses.
		o.sink.untried.remove(m)
	}
}

// hold keeps m for later. A closing queue has no later, so m then goes to it at
// once, to be delivered or counted as refused.
func (o *Outbox[M]) hold(m M) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.part.Queue.Closed() {
		o.sendLocked(m)
		return
	}
	o.held[m.name()] = m
}

// release sends the count that is held for m's Event, if there is one.
func (o *Outbox[M]) release(m M) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if held, ok := o.held[m.name()]; ok {
		o.sendLocked(held)
	}
}

// forget drops the count that is held for m's Event.
func (o *Outbox[M]) forget(m M) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.held, m.name())
}

// releaseAll sends all counts that are held. The shutdown calls it too.
func (o *Outbox[M]) releaseAll() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, m := range o.held {
		o.sendLocked(m)
	}
}
