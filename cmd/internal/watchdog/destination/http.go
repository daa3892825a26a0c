package destination

import (
	"cmp"
	"context"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/flush"
)

// httpMessage is an incident as the HTTP queue holds and parks it.
//
// After a rollback the first release must be able to deliver it, but that release
// has no ID and refuses unknown fields. So the ID is stored as "TEXT", ahead of
// "text". encoding/json ignores letter case where no field matches exactly, so the
// first release reads the ID as the text, and then overwrites it with the real one.
type httpMessage struct {
	StoredID string `json:"TEXT,omitempty"`
	incident.Incident
}

func httpMessageOf(i incident.Incident) httpMessage {
	m := httpMessage{i.ID, i}
	m.ID = ""
	return m
}

// postIncidents makes each CloudEvent's id that of its incident, so that a
// receiver can drop a repeat that comes from another replica.
func postIncidents(sink flush.Sink[incident.Incident]) flush.SinkFunc[httpMessage] {
	return func(ctx context.Context, batch []flush.Item[httpMessage]) (int, error) {
		first := batch[0] // The sink posts one message a call.
		found := first.Value.Incident
		found.ID = first.Value.StoredID
		return sink.Deliver(ctx, []flush.Item[incident.Incident]{{ID: cmp.Or(found.ID, first.ID), Time: first.Time, Value: found}})
	}
}
