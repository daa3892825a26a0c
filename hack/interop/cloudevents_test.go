package interop

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/httpsink"
)

func TestTheCloudEventsSDKReadsWhatHTTPSinkSends(t *testing.T) {
	type order struct {
		Number int
		Note   string
	}
	t.Run("defaults", func(t *testing.T) {
		e := roundTrip(t, httpsink.Options{}, order{42, "<ж>\n\"😀\""})
		if e.Source() != "/lastcall" || e.Type() != "io.github.lastcall-k8s.message" {
			t.Errorf("got %s", e)
		}
	})
	t.Run("options", func(t *testing.T) {
		e := roundTrip(t, httpsink.Options{Source: "urn:shop:orders", Type: "com.example.order"}, "plain text")
		if e.Source() != "urn:shop:orders" || e.Type() != "com.example.order" {
			t.Errorf("got %s", e)
		}
	})
	t.Run("number", func(t *testing.T) { roundTrip(t, httpsink.Options{}, int64(1)<<60) })
}

// roundTrip delivers value to a receiver built on the SDK, and checks what is
// common to all events.
func roundTrip[T comparable](t *testing.T, opts httpsink.Options, value T) *event.Event {
	t.Helper()
	received := make(chan *event.Event, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e, err := cehttp.NewEventFromHTTPRequest(r)
		if err == nil {
			err = e.Validate()
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		received <- e
	}))
	defer server.Close()

	opts.URL = server.URL
	sink, err := httpsink.New[T](opts)
	if err != nil {
		t.Fatal(err)
	}
	item := flush.Item[T]{ID: "abc-1", Time: time.Now(), Value: value}
	if _, err := sink.Deliver(t.Context(), []flush.Item[T]{item}); err != nil {
		t.Fatal(err)
	}
	e := <-received
	var data T
	if err := e.DataAs(&data); err != nil || data != value || e.ID() != item.ID || !e.Time().Equal(item.Time) {
		t.Errorf("got %s, %v, want %+v", e, err, item)
	}
	return e
}
