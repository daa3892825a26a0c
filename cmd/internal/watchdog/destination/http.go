package destination

import (
	"cmp"
	"context"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/flush"
)

// httpMessage is an incident as the HTTP queue holds and parks it.
type httpMessage struct {
	incident.Incident
	// StoredID is only read. An earlier release parked the ID under this key.
	StoredID string `json:"TEXT,omitempty"`
}

// postIncidents makes each CloudEvent's id that of its incident, so that a
// receiver can drop a repeat that comes from another replica.
func postIncidents(sink flush.Sink[incident.Incident]) flush.SinkFunc[httpMessage] {
	return func(ctx context.Context, batch []flush.Item[httpMessage]) (int, error) {
		first := batch[0] // The sink posts one message a call.
		found := first.Value.Incident
		found.ID = cmp.Or(found.ID, first.Value.StoredID)
		return sink.Deliver(ctx, []flush.Item[incident.Incident]{{ID: cmp.Or(found.ID, first.ID), Time: first.Time, Value: found}})
	}
}
