package main

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A kind is a group of messages that is judged by itself.
type kind string

// These are the ways in which the operator passes a message on. Each is also the
// path of the request that asks for it.
const (
	confirmed  kind = "confirmed"  // Send and Sync, before the answer
	background kind = "background" // Send from a bare goroutine, after the answer
	event      kind = "event"      // the manager's Event recorder
)

// Only some faults bring these about.
const (
	alert   kind = "alert"   // Send from flush.OnFailure
	refused kind = "refused" // one of the others, which the receiver has refused for a while
)

// A message is one that the operator owes, mostly because it has answered with 200.
type message struct {
	name     string
	says     string // for an alert, a part of the cause
	kind     kind
	pod      string
	answered time.Time
	// stored means that Sync returned before the receiver had the message, so
	// the promise rested on the store.
	stored bool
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
			return s.receiver.arrivals(m)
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
