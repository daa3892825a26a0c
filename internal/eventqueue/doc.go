// Package eventqueue writes Kubernetes Events through a flush.Queue. It is behind
// the manager's two recorders and package kubeevents.
//
// An Event takes three steps:
//
//   - A folder decides whether it repeats an earlier Event, and whether the new
//     count is worth a write now. [Series] does that for events.k8s.io, and
//     [Correlator] for core/v1, each by the rules of client-go's recorder.
//   - The [Outbox] sends it to the queue, or holds the count back until later. It
//     sends all that it holds before the queue closes.
//   - The sink creates the Event in the API server, or raises its count.
//
// A message in the queue is one Event with one count, and never changes. A higher
// count is a new message with the same Event name.
package eventqueue
