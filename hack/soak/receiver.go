package main

import (
	"encoding/json"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// A mood is the way in which the receiver answers.
type mood string

const (
	up   mood = "up"
	down mood = "down" // 503 for every message
	// picky answers 400 for one new message in a hundred, and again whenever that one comes back.
	picky mood = "picky"
	// stubborn goes on refusing those messages, and takes all new ones.
	stubborn mood = "stubborn"
)

const refuseEvery = 100

// arrival is what the receiver has taken under one name.
type arrival struct {
	count  int
	first  time.Time
	detail string
}

// receiver is the destination of the operator's queue. A message is a name, which
// a colon and a detail may follow.
type receiver struct {
	journal *slog.Logger

	mu      sync.Mutex
	mood    mood
	arrived map[string]arrival
	offered int // the new messages that came while it was picky
	refused map[string]bool
}

func newReceiver(journal *slog.Logger) *receiver {
	return &receiver{journal: journal, mood: up, arrived: map[string]arrival{}, refused: map[string]bool{}}
}

// startReceiver serves until the process ends.
func startReceiver(journal *slog.Logger) (*receiver, error) {
	listener, err := net.Listen("tcp", receiverAddress)
	if err != nil {
		return nil, err
	}
	r := newReceiver(journal)
	go func() { journal.Error("The receiver has stopped", "error", http.Serve(listener, r)) }()
	return r, nil
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var cloudEvent struct{ Data string }
	err := json.NewDecoder(request.Body).Decode(&cloudEvent)
	name, detail, _ := strings.Cut(cloudEvent.Data, ": ")
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err != nil || r.mood == down:
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.refuses(name):
		r.journal.Info("Message refused", "message", name, "from", request.RemoteAddr)
		w.WriteHeader(http.StatusBadRequest)
	default:
		r.take(name, detail, request.RemoteAddr)
	}
}

// refuses needs the lock.
func (r *receiver) refuses(name string) bool {
	if r.mood == picky && !r.refused[name] && r.arrived[name].count == 0 {
		if r.offered%refuseEvery == 0 {
			r.refused[name] = true
		}
		r.offered++
	}
	return r.mood != up && r.refused[name]
}

// take needs the lock.
func (r *receiver) take(name, detail, from string) {
	a, isRepeat := r.arrived[name]
	if isRepeat {
		r.journal.Info("Message repeated", "message", name, "from", from)
	} else {
		a = arrival{first: time.Now(), detail: detail}
	}
	if detail != "" {
		r.journal.Info("Alert arrived", "message", name, "cause", detail)
	}
	a.count++
	r.arrived[name] = a
}

func (r *receiver) set(m mood) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.mood != m {
		r.journal.Info("Receiver changed", "mood", m)
	}
	r.mood = m
}

func (r *receiver) arrival(name string) arrival {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.arrived[name]
}

// arrivals counts a message only if it says what it must.
func (r *receiver) arrivals(m message) int {
	if a := r.arrival(m.name); strings.Contains(a.detail, m.says) {
		return a.count
	}
	return 0
}

// refusals returns the names of the messages that it has ever refused.
func (r *receiver) refusals() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.refused))
}

// alerts counts the processes whose alert has arrived.
func (r *receiver) alerts() (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name := range r.arrived {
		if strings.HasPrefix(name, alertPrefix) {
			n++
		}
	}
	return n
}
