// Package eventapi is an API server that knows only Events. It needs no network,
// so it works on a fake clock, which a real one does not.
package eventapi

import (
	"encoding/json"
	"maps"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

// Server creates and patches the Events of both API groups. The zero value is
// ready. Its fields must not change once it is in use.
type Server struct {
	// Latency is how long each request takes.
	Latency time.Duration
	// Refuse, if set, returns the status with which a request fails, or 0.
	Refuse func(namespace string) int

	mu       sync.Mutex
	events   map[string]object // by name
	requests int
}

type object = map[string]json.RawMessage

// Config returns the configuration of a client.
func (s *Server) Config() *rest.Config {
	return &rest.Config{
		Host: "http://api.invalid", QPS: -1, Transport: sinktest.Client(s.serve).Transport,
		ContentConfig: rest.ContentConfig{ContentType: "application/json"},
	}
}

// Requests returns how many requests have been answered.
func (s *Server) Requests() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}

// Totals returns how many Events exist, and the sum of their counts.
func (s *Server) Totals() (events, occurrences int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.events {
		var count int
		var series struct{ Count int }
		_ = json.Unmarshal(e["count"], &count) // Each API has one of the two at most.
		_ = json.Unmarshal(e["series"], &series)
		occurrences += max(1, count, series.Count)
	}
	return len(s.events), occurrences
}

// WantTotals checks what [Server.Totals] returns.
func (s *Server) WantTotals(tb testing.TB, events, occurrences int) {
	tb.Helper()
	if gotEvents, gotOccurrences := s.Totals(); gotEvents != events || gotOccurrences != occurrences {
		tb.Errorf("got %d Events for %d occurrences, want %d for %d", gotEvents, gotOccurrences, events, occurrences)
	}
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	if sleep.For(r.Context(), s.Latency) != nil {
		w.WriteHeader(http.StatusGatewayTimeout)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	status, event := s.answer(r)
	if event == nil {
		WriteStatus(w, status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(event) // It writes to memory.
}

// WriteStatus answers as the API server does when it returns no Event.
func WriteStatus(w http.ResponseWriter, code int) {
	status := metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusSuccess, Code: int32(code)}
	if code >= http.StatusMultipleChoices {
		status.Status, status.Message = metav1.StatusFailure, http.StatusText(code)
	}
	if code == http.StatusConflict {
		status.Reason = metav1.StatusReasonAlreadyExists
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(status) // It writes to memory.
}

func (s *Server) answer(r *http.Request) (status int, event object) {
	_, inNamespace, _ := strings.Cut(r.URL.Path, "/namespaces/")
	if namespace, _, _ := strings.Cut(inNamespace, "/"); s.Refuse != nil {
		if status := s.Refuse(namespace); status != 0 {
			return status, nil
		}
	}
	var body object
	if json.NewDecoder(r.Body).Decode(&body) != nil {
		return http.StatusBadRequest, nil
	}
	if r.Method == http.MethodPatch {
		if event = s.events[path.Base(r.URL.Path)]; event == nil {
			return http.StatusNotFound, nil
		}
		maps.Copy(event, body)
		return http.StatusOK, event
	}

	var meta struct{ Name string }
	switch err := json.Unmarshal(body["metadata"], &meta); {
	case err != nil:
		return http.StatusBadRequest, nil
	case s.events[meta.Name] != nil:
		return http.StatusConflict, nil
	case s.events == nil:
		s.events = map[string]object{meta.Name: body}
	default:
		s.events[meta.Name] = body
	}
	return http.StatusOK, body
}
