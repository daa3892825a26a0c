package kubeevents

import (
	"encoding/json"
	"math"
	"sync"
	"sync/atomic"
	"time"

	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// seriesGap is the silence that ends a series, as in client-go.
const seriesGap = 6 * time.Minute

// series is an Event with its repeats.
type series struct {
	mu     sync.Mutex
	record record // its Series is replaced, never modified

	turn  chan struct{} // held during a write; it guards state
	state writeState
}

func newSeries(rec record) *series {
	return &series{record: rec, turn: make(chan struct{}, 1)}
}

// repeat counts another occurrence, unless the series has ended.
func (s *series) repeat(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	count, last := observed(&s.record.Event)
	if now.Sub(last) > seriesGap || count == math.MaxInt32 {
		return false
	}
	s.record.Event.Series = &eventsv1.EventSeries{Count: count + 1, LastObservedTime: metav1.NewMicroTime(now)}
	return true
}

func observed(e *eventsv1.Event) (count int32, last time.Time) {
	if e.Series == nil {
		return 1, e.EventTime.Time
	}
	return e.Series.Count, e.Series.LastObservedTime.Time
}

func (s *series) peek() record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record
}

// message is what the queue holds.
//
// The count is read only when the message leaves the queue. So a repeat needs no
// message while one is waiting, and a count that has not been written always has
// a message that the queue's accounts answer for.
type message struct {
	*series
	// taken belongs to the message and not to the series, or every retry of an old
	// message would make room for one more.
	taken atomic.Bool
	// sizing is set while the next MarshalJSON is Send's, for MaxBytes.
	sizing atomic.Bool
}

// take reads the count. If m is the series' latest, the next repeat sends another.
func (m *message) take() record {
	m.taken.Store(true)
	return m.peek()
}

// MarshalJSON is how a message leaves the queue when it is parked.
func (m *message) MarshalJSON() ([]byte, error) {
	if m.sizing.Swap(false) {
		return json.Marshal(m.peek())
	}
	return json.Marshal(m.take())
}

// UnmarshalJSON restores a parked message.
func (m *message) UnmarshalJSON(data []byte) error {
	m.series = newSeries(record{})
	return json.Unmarshal(data, &m.record)
}
