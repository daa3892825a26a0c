package flush_test

import (
	"encoding/json"
	"io"
	"net/netip"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	dto "github.com/prometheus/client_model/go"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

type (
	tree struct {
		Name     string
		Children []*tree
	}
	hidden   struct{ text string } //nolint:unused // JSON drops it.
	embedded struct{ Text string }
	oneWay   int

	// dated has methods of its own in the place of those of its time.
	dated struct {
		time.Time
		Text string
	}
)

func (oneWay) MarshalText() ([]byte, error) { return []byte("one"), nil }

func (d dated) MarshalJSON() ([]byte, error) { return json.Marshal([]any{d.Time, d.Text}) }

func (d *dated) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[]any{&d.Time, &d.Text})
}

// errorFor returns what NewQueue says to messages of type T.
func errorFor[T any](t *testing.T, opts flush.QueueOptions) error {
	q, err := flush.NewQueue(queueName, &flushtest.Sink[T]{}, opts)
	if err == nil {
		expect.NoError(t, q.OnShutdown(t.Context()))
	}
	return err
}

func TestTypesThatSurviveJSON(t *testing.T) {
	for _, try := range []func(*testing.T, flush.QueueOptions) error{
		errorFor[string], errorFor[[]byte], errorFor[map[string]any], errorFor[map[int][]string], errorFor[struct{}],
		errorFor[*tree], errorFor[time.Time], errorFor[netip.Addr], errorFor[json.RawMessage], errorFor[dated],
		errorFor[struct{ embedded }], errorFor[struct{ time.Time }],
		errorFor[corev1.Pod], errorFor[*appsv1.Deployment], errorFor[eventsv1.Event], errorFor[unstructured.Unstructured],
		errorFor[*dto.MetricFamily], // It is a protobuf message.
		errorFor[*struct {
			sync.Mutex
			Text  string
			Done  chan int `json:"-"`
			cache string   `json:"-"`
		}],
	} {
		expect.NoError(t, try(t, flush.QueueOptions{Store: newStore().plain()}))
	}
}

func TestTypesThatDoNotSurviveJSON(t *testing.T) {
	type order struct {
		ID    string
		cents int //nolint:unused // JSON drops it.
	}
	type note struct {
		time.Time
		Text string
	}
	type shadowing struct {
		embedded
		Text string
	}
	for _, c := range []struct {
		try   func(*testing.T, flush.QueueOptions) error
		cause string
	}{
		{errorFor[chan int], "chan int"},
		{errorFor[complex128], "complex128"},
		{errorFor[map[bool]int], "map[bool]int"},
		{errorFor[oneWay], "oneWay"},
		{errorFor[[]*hidden], "field text is not exported"},
		{errorFor[struct{ hidden }], "field text is not exported"},
		{errorFor[order], "field cents is not exported"},
		{errorFor[note], "not field Text"},
		{errorFor[map[string][]note], "not field Text"},
		{errorFor[shadowing], "same JSON name"},
		{errorFor[struct{ Err error }], "interface"},
		{errorFor[struct{ Body io.Reader }], "interface"},
		{errorFor[struct{ All []*struct{ F func() } }], "field F"},
		{errorFor[struct{ *embedded }], "embedded pointer"},
	} {
		mentions(t, c.try(t, flush.QueueOptions{Store: newStore().plain()}), c.cause)
		expect.NoError(t, c.try(t, flush.QueueOptions{}))
	}
	// Nothing comes back from JSON without a store, so a dropped field does no harm.
	expect.NoError(t, errorFor[order](t, flush.QueueOptions{MaxBytes: 100}))
	mentions(t, errorFor[chan int](t, flush.QueueOptions{MaxBytes: 100}), "chan int")
}

func TestNumbersKeepTheirDigitsInAHandOver(t *testing.T) {
	type value struct {
		Fields map[string]any
		Any    any
		Number json.Number
	}
	synctest.Test(t, func(t *testing.T) {
		const large = int64(1234567890123456789)
		store := newStore()
		park(t, store, value{map[string]any{"id": large, "small": 7, "list": []any{0.1, -large, 1e20}}, 3, "4"})
		want := []value{{
			map[string]any{"id": json.Number("1234567890123456789"), "small": 7.0, "list": []any{0.1, json.Number("-1234567890123456789"), 1e20}},
			3.0, "4",
		}}
		if got := pickUp[value](t, store, flush.QueueOptions{}).Values(); !reflect.DeepEqual(got, want) {
			t.Errorf("got %#v, want %#v", got, want)
		}
	})
}
