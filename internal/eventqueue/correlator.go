package eventqueue

import (
	"fmt"
	"math"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"
)

// These are the defaults of record.NewEventCorrelator.
const (
	correlatedEvents = 4096 // how many different Events are remembered

	// From the 10th different message within 10 minutes on, Events that are
	// otherwise equal are combined into one.
	combineAfter         = 10
	combineWithinSeconds = 600

	// Each object gets 25 writes at once, and then one in 5 minutes.
	writeBurst      = 25
	writesPerSecond = 1.0 / 300
)

// Correlator folds and limits core/v1 Events. It is made of the parts of
// record.EventCorrelator, because the whole does not tell the count of an Event
// that it skips, and so could not write that count at the end.
type Correlator struct {
	*Outbox[*CoreEvent]

	mu         sync.Mutex
	aggregator *record.EventAggregator
	limit      *record.EventSourceObjectSpamFilter
	latest     *lru.Cache // from the aggregator's key to a *CoreEvent
}

// NewCorrelator returns a folder with a queue of its own. It makes no request.
func NewCorrelator(cfg Config) (*Correlator, error) {
	outbox, err := newOutbox[*CoreEvent](cfg, coreAPI)
	if err != nil {
		return nil, err
	}
	return &Correlator{
		Outbox: outbox,
		aggregator: record.NewEventAggregator(correlatedEvents, record.EventAggregatorByReasonFunc,
			record.EventAggregatorByReasonMessageFunc, combineAfter, combineWithinSeconds, clock.RealClock{}),
		limit: record.NewEventSourceObjectSpamFilter(correlatedEvents, writeBurst, writesPerSecond, clock.RealClock{}, limitKey),
		// Writing the count of a forgotten Event would break the limit.
		latest: lru.NewWithEvictionFunc(correlatedEvents, func(_ lru.Key, e any) { outbox.forget(e.(*CoreEvent)) }),
	}, nil
}

// limitKey is equal for Events that share a limit on writes.
func limitKey(e *corev1.Event) string {
	o := e.InvolvedObject
	return fmt.Sprintf("%q", []string{e.Source.Component, e.Type, o.APIVersion, o.Kind, o.Namespace, o.Name, string(o.UID)})
}

// Record takes an Event that has just happened. It never blocks.
func (c *Correlator) Record(e *CoreEvent) {
	c.mu.Lock()
	defer c.mu.Unlock()
	combined, key := c.aggregator.EventAggregate(&e.Event)
	next := &CoreEvent{Event: *combined, fault: e.fault}
	next.Event.Name = e.name() // The aggregator's may be invalid.
	if known, ok := c.latest.Get(key); ok {
		last := known.(*CoreEvent).Event
		next.Event.Name, next.Event.FirstTimestamp = last.Name, last.FirstTimestamp
		next.Event.Count = min(last.Count, math.MaxInt32-1) + 1
	}
	c.latest.Add(key, next)
	if c.limit.Filter(&next.Event) {
		c.hold(next)
	} else {
		c.send(next)
	}
}
