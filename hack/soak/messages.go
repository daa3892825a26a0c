package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A kind is a way in which the operator passes a message on. It is also the path
// of the request that asks for it.
type kind string

const (
	confirmed  kind = "confirmed"  // Send and Sync, before the answer
	background kind = "background" // Send from flush.Go, after the answer
	event      kind = "event"      // the manager's Event recorder
)

// A message is one that the operator has answered with 200.
type message struct {
	name     string
	kind     kind
	pod      string
	answered time.Time
	// stored means that Sync returned before the receiver had the message, so
	// the promise rested on the store.
	stored bool
}

// receiver is the destination of the operator's queue.
type receiver struct {
	journal *slog.Logger

	mu      sync.Mutex
	down    bool
	arrived map[string]int
}

// startReceiver serves until the process ends.
func startReceiver(journal *slog.Logger) (*receiver, error) {
	listener, err := net.Listen("tcp", receiverAddress)
	if err != nil {
		return nil, err
	}
	r := &receiver{journal: journal, arrived: map[string]int{}}
	go func() { journal.Error("The receiver has stopped", "error", http.Serve(listener, r)) }()
	return r, nil
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var cloudEvent struct{ Data string }
	err := json.NewDecoder(request.Body).Decode(&cloudEvent)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil || r.down {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	if r.arrived[cloudEvent.Data]++; r.arrived[cloudEvent.Data] > 1 {
		r.journal.Info("Message repeated", "message", cloudEvent.Data, "from", request.RemoteAddr)
	}
}

// setDown begins or ends an outage, in which the receiver answers 503.
func (r *receiver) setDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down != down {
		r.journal.Info("Receiver changed", "down", down)
	}
	r.down = down
}

func (r *receiver) arrivals(name string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.arrived[name]
}

// delivery is the account of the messages of one kind.
type delivery struct {
	accepted, stored, repeats int
	lost                      []message
}

// account sets the accepted messages against the number of times that each arrived.
func account(accepted []message, arrivals func(message) int) map[kind]delivery {
	accounts := map[kind]delivery{}
	for _, m := range accepted {
		d := accounts[m.kind]
		d.accepted++
		if m.stored {
			d.stored++
		}
		if n := arrivals(m); n == 0 {
			d.lost = append(d.lost, m)
		} else {
			d.repeats += n - 1
		}
		accounts[m.kind] = d
	}
	return accounts
}

// awaitDelivery waits for the messages of the kinds that must arrive, and returns
// the account of all kinds. What has not come after a long wait counts as lost.
func (s *soak) awaitDelivery(ctx context.Context, l *load, mustArrive ...kind) (map[kind]delivery, error) {
	var accounts map[kind]delivery
	err := await(ctx, "the messages", func() error {
		events, err := s.cluster.events(ctx)
		if err != nil {
			return err
		}
		accounts = account(l.accepted, func(m message) int {
			if m.kind == event {
				return events[m.name]
			}
			return s.receiver.arrivals(m.name)
		})
		for _, k := range mustArrive {
			if missing := len(accounts[k].lost); missing > 0 {
				time.Sleep(time.Second) // listing the Events is costly
				return fmt.Errorf("%d %s messages are missing", missing, k)
			}
		}
		return nil
	})
	for k, d := range accounts {
		for _, m := range d.lost {
			l.journal.Error("Message lost", "message", m.name, "kind", k, "pod", m.pod, "answered", m.answered, "stored", m.stored)
		}
	}
	if err != nil {
		s.noteStore(ctx)
	}
	return accounts, err
}

// events counts the operator's Events by the name of their object.
func (c *cluster) events(ctx context.Context) (map[string]int, error) {
	list, err := c.kube.EventsV1().Events(trafficNamespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, e := range list.Items {
		counts[e.Regarding.Name]++
	}
	return counts, nil
}

// noteStore copies the queue's store to the journal, which shows whether a
// missing message is gone or only stuck.
func (s *soak) noteStore(ctx context.Context) {
	list, err := s.cluster.kube.CoreV1().Secrets(namespace).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name!=certs"})
	if err != nil {
		s.journal.Error("Could not read the store", "error", err)
		return
	}
	for _, secret := range list.Items {
		s.journal.Info("Still in the store", "secret", secret.Name, "created", secret.CreationTimestamp.Time, "blob", secret.Data["blob"])
	}
}
