package httpsink_test

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/httpsink"
	"github.com/lastcall-k8s/lastcall/internal/fault"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newSink[T any](t *testing.T, client *http.Client) *httpsink.Sink[T] {
	t.Helper()
	sink, err := httpsink.New[T](httpsink.Options{
		URL: "https://in.invalid/hook?key=SECRET-key", Header: http.Header{"X-Key": {"SECRET-header"}}, HTTPClient: client,
	})
	if err != nil {
		t.Fatal(err)
	}
	return sink
}

func TestTheRequest(t *testing.T) {
	var header http.Header
	var request string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		header, request = r.Header, fmt.Sprint(r.Method, " ", r.Host, r.URL, " ", string(body))
		w.WriteHeader(http.StatusAccepted)
	}))
	defer server.Close()
	given := http.Header{"content-type": {"text/plain"}, "Host": {"broker"}}
	given.Set(" authorization ", "\"Bearer token\"\n")
	sink, err := httpsink.New[map[string]int](httpsink.Options{URL: "'" + server.URL + "/in?v=1'\n", Header: given, Source: " /shop ", Type: "order\n"})
	if err != nil {
		t.Fatal(err)
	}
	clear(given)

	at := time.Date(2027, 1, 6, 9, 0, 0, 0, time.FixedZone("", 3600))
	n, err := sink.Deliver(t.Context(), []flush.Item[map[string]int]{{ID: "a-1", Time: at, Value: map[string]int{"total": 3}}, {ID: "a-2"}})
	const want = `POST broker/in?v=1 {"specversion":"1.0","id":"a-1","source":"/shop","type":"order",` +
		`"time":"2027-01-06T08:00:00Z","datacontenttype":"application/json","data":{"total":3}}`
	if n != 1 || err != nil || request != want {
		t.Errorf("got %d, %v, %s", n, err, request)
	}
	if header.Get("Authorization") != "Bearer token" || !slices.Equal(header["Content-Type"], []string{"application/cloudevents+json"}) {
		t.Errorf("got %v", header)
	}
}

func TestBadSettings(t *testing.T) {
	const url = "https://in.invalid"
	for want, opts := range map[string]httpsink.Options{
		"URL is empty":    {},
		"URL must":        {URL: "in.invalid/SECRET"},
		"name in Header":  {URL: url, Header: http.Header{"Authorization: SECRET": {""}}},
		"of Header X-Key": {URL: url, Header: http.Header{"X-Key": {"SECRET\r\nX-Admin: 1"}}},
		"Source":          {URL: url, Source: "my operator"},
		"Type":            {URL: url, Type: "a\nb"},
	} {
		_, err := httpsink.New[string](opts)
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "SECRET") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnswersAreClassified(t *testing.T) {
	for _, c := range []struct {
		statuses   []int
		retryAfter string
		want       sinktest.Mark
		doubt      fault.Doubt
	}{
		{[]int{200, 201, 202, 204}, "", nil, fault.Certain},
		{[]int{400, 408, 409, 413, 422}, "", sinktest.Unmarked, fault.Refusal},
		{[]int{409, 413, 500}, "120", sinktest.After(2 * time.Minute), fault.Failure},
		{[]int{401, 403, 404, 405, 410, 415}, "", flush.BadDestination, fault.Refusal},
		{[]int{301, 307}, "", flush.BadDestination, fault.Failure},
		{[]int{500, 502, 503, 504}, "", sinktest.Unmarked, fault.Failure},
		{[]int{429}, "", sinktest.Unmarked, fault.Certain},
		{[]int{429, 503}, "120", sinktest.After(2 * time.Minute), fault.Certain},
		{[]int{429, 503}, "Sat, 01 Jan 2000 00:03:00 GMT", sinktest.After(3 * time.Minute), fault.Certain}, // the fake clock starts that day
	} {
		for _, status := range c.statuses {
			synctest.Test(t, func(t *testing.T) {
				client := sinktest.Answering(status, c.retryAfter, "the receiver's words")
				n, err := newSink[int](t, client).Deliver(t.Context(), sinktest.Items(1))
				if c.want != nil {
					sinktest.WantMark(t, err, c.want)
				}
				if ok := c.want == nil; (n == 1) != ok || (err == nil) != ok || fault.Of(err) != c.doubt || strings.Contains(fmt.Sprint(err), "words") {
					t.Errorf("%d: got %d, %v with the doubt %d", status, n, err, fault.Of(err))
				}
			})
		}
	}
}

func TestAValueThatIsNotJSONIsRejectedWithoutACall(t *testing.T) {
	client := sinktest.Client(func(http.ResponseWriter, *http.Request) { t.Error("got a call") })
	_, err := newSink[float64](t, client).Deliver(t.Context(), sinktest.Items(math.NaN()))
	sinktest.WantMark(t, err, flush.Permanent)
}

func TestARetryKeepsItsID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ids, data []string
		statuses := []int{503, 200, 200}
		q, _ := sinktest.Queue(t, newSink[string](t, sinktest.Client(func(w http.ResponseWriter, r *http.Request) {
			var event struct{ ID, Data string }
			if err := json.NewDecoder(r.Body).Decode(&event); err != nil {
				t.Error(err)
			}
			w.WriteHeader(statuses[len(ids)])
			ids, data = append(ids, event.ID), append(data, event.Data)
		})), flush.QueueOptions{})
		sinktest.Send(t, q, "a", "b")
		sinktest.Drain(t, q)
		if !slices.Equal(data, []string{"a", "a", "b"}) || ids[0] != ids[1] || ids[1] == ids[2] {
			t.Errorf("got %q with IDs %q", data, ids)
		}
	})
}
