package flush

import (
	"context"
	"encoding/json"
	"io"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

type (
	tree struct {
		Name     string
		Children []*tree
	}
	hidden   struct{ _, _ string }
	embedded struct{ Text string }
	oneWay   int
)

func (oneWay) MarshalText() ([]byte, error) { return []byte("one"), nil }

func TestTypesThatSurviveJSON(t *testing.T) {
	for _, v := range []any{
		"", 0.5, []byte{}, map[string]any{}, map[int][]string{}, struct{}{}, tree{}, &tree{}, time.Time{}, netip.Addr{},
		json.RawMessage{}, corev1.Pod{}, struct{ embedded }{},
		&struct {
			sync.Mutex
			Text string
			Done chan int `json:"-"`
		}{},
	} {
		if err := survivesJSON(reflect.TypeOf(v)); err != nil {
			t.Error(err)
		}
	}
}

func TestTypesThatDoNotSurviveJSON(t *testing.T) {
	for _, v := range []any{
		make(chan int), func() {}, 1i, hidden{}, &hidden{}, []hidden{}, map[bool]int{}, oneWay(0), struct{ hidden }{},
		struct{ Err error }{}, struct{ Body io.Reader }{}, struct{ All []*struct{ F func() } }{}, struct{ *embedded }{},
	} {
		if survivesJSON(reflect.TypeOf(v)) == nil {
			t.Errorf("%T was accepted", v)
		}
	}
	sink := SinkFunc[chan int](func(_ context.Context, batch []Item[chan int]) (int, error) { return len(batch), nil })
	if _, err := NewQueue("q", sink, QueueOptions{Store: struct{ Store }{}}); err == nil || !strings.Contains(err.Error(), "chan int") {
		t.Errorf("with a store: got %v", err)
	}
	if _, err := NewQueue("q", sink, QueueOptions{}); err != nil {
		t.Errorf("without a store: %v", err)
	}
}
