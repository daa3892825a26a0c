package eventqueue

import (
	"fmt"
	"math"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// seriesGap is the silence that ends a series, and how often that is checked.
	// refreshInterval is how often the count of a lasting series is written. Both
	// are client-go's.
	seriesGap       = 6 * time.Minute
	refreshInterval = 30 * time.Minute

	// maxSeries is how many different Events are remembered. All their counts fit
	// into a queue of the default capacity.
	maxSeries = 10_000
)

// Identity is equal for Events that are folded into one series.
type Identity struct {
	regarding, related                           corev1.ObjectReference
	controller, eventType, reason, action, fault string
	note, annotations                            string
}

// AsClientGo identifies an Event as client-go does: the note and the annotations
// do not count, and the objects' resource versions do.
func AsClientGo(e *Event) Identity {
	id := Identity{
		regarding: e.Event.Regarding, controller: e.Event.ReportingController,
		eventType: e.Event.Type, reason: e.Event.Reason, action: e.Event.Action, fault: e.Fault,
	}
	if e.Event.Related != nil {
		id.related = *e.Event.Related
	}
	return id
}

// ByContent identifies an Event by all that it says. Resource versions do not
// count, since a hot loop often updates the object that it complains about.
func ByContent(e *Event) Identity {
	id := AsClientGo(e)
	id.note, id.annotations = e.Event.Note, fmt.Sprintf("%q", e.Event.Annotations)
	id.regarding.ResourceVersion, id.related.ResourceVersion = "", ""
	return id
}

// Series folds events.k8s.io Events. Like client-go, it writes an Event and its
// first repeat at once, and then the count every 30 minutes and when the repeats
// have ended.
type Series struct {
	*Outbox[*Event]
	identify func(*Event) Identity
	started  time.Time

	mu       sync.Mutex
	open     map[Identity]openSeries
	sweepSet bool // A timer will call sweep.
}

type openSeries struct {
	latest *Event
	sentAt time.Time
}

// NewSeries returns a folder with a queue of its own. It makes no request.
func NewSeries(cfg Config, identify func(*Event) Identity) (*Series, error) {
	outbox, err := newOutbox[*Event](cfg, eventsAPI)
	if err != nil {
		return nil, err
	}
	return &Series{Outbox: outbox, identify: identify, started: time.Now(), open: map[Identity]openSeries{}}, nil
}

// Record takes an Event that has just happened. It never blocks.
func (s *Series) Record(e *Event) {
	id := s.identify(e)
	s.mu.Lock()
	defer s.mu.Unlock()
	series, known := s.open[id]
	if known && series.latest.count() == math.MaxInt32 {
		s.end(id)
		known = false
	}
	if known {
		e = series.latest.repeatedAt(e.Event.EventTime)
	} else {
		s.makeRoom()
	}
	if series.latest = e; e.count() <= 2 {
		series.sentAt = time.Now()
		s.send(e)
	} else {
		s.hold(e)
	}
	s.open[id] = series
	s.setSweep()
}

// makeRoom ends a random series if there are too many. Ending the oldest would
// fold nothing at all once a loop goes round just one Event more than fits.
func (s *Series) makeRoom() {
	for id := range s.open {
		if len(s.open) < maxSeries {
			return
		}
		s.end(id)
	}
}

func (s *Series) end(id Identity) {
	s.release(s.open[id].latest)
	delete(s.open, id)
}

// setSweep keeps a timer only while there are series. The timer keeps a fixed
// beat, as client-go's does, or a rare Event would never meet the one before it.
func (s *Series) setSweep() {
	if !s.sweepSet && len(s.open) > 0 {
		s.sweepSet = true
		time.AfterFunc(seriesGap-time.Since(s.started)%seriesGap, s.sweep)
	}
}

// sweep ends the series that have fallen silent, and writes the counts that are due.
func (s *Series) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for id, series := range s.open {
		switch {
		case now.Sub(series.latest.lastSeen()) >= seriesGap:
			s.end(id)
		case now.Sub(series.sentAt) >= refreshInterval:
			s.release(series.latest)
			s.open[id] = openSeries{series.latest, now}
		}
	}
	s.sweepSet = false
	s.setSweep()
}
