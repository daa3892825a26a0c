package destination

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func TestBothReleasesReadAParkedHTTPReport(t *testing.T) {
	found := killIn("web")
	found.Text = "what happened"
	message := httpMessageOf(found)
	parked := expect.Must(json.Marshal(message))
	decodeStrictly := func(into any) {
		decoder := json.NewDecoder(bytes.NewReader(parked))
		decoder.DisallowUnknownFields()
		expect.NoError(t, decoder.Decode(into))
	}

	var again httpMessage
	decodeStrictly(&again)
	expect.Equal(t, "this release's message", again, message)
	expect.Equal(t, "its id", again.StoredID, "web")

	var firstRelease struct {
		Reason, Namespace, Pod, PodUID, Container string
		Workload                                  struct{ APIVersion, Kind, Name, UID string }
		GracePeriodSeconds                        int64
		Text                                      string `json:"text"`
	}
	decodeStrictly(&firstRelease)
	expect.Equal(t, "the first release's text", firstRelease.Text, found.Text)
}
