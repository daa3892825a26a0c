package flush

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

type goldenValue struct {
	Text  string `json:"text"`
	Count int64  `json:"count,omitempty"`
}

var goldenItems = []Item[goldenValue]{
	{"k3vq7zt2m5xa4bcd-1", time.Date(2026, 12, 25, 10, 0, 0, 0, time.UTC), goldenValue{Text: "disk <90%> full\n磁盘"}},
	{"k3vq7zt2m5xa4bcd-2", time.Date(2026, 12, 25, 10, 0, 1, 123456789, time.UTC), goldenValue{"second", 1<<63 - 1}},
}

// The golden file is what a release has stored. Never change it: add another.
func TestFormatVersion1(t *testing.T) {
	golden, err := os.ReadFile("testdata/parked-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	content, err := decodeBlob[goldenValue](golden)
	if err != nil || len(content.items) != len(goldenItems) {
		t.Fatalf("got %d messages, %v", len(content.items), err)
	}
	var encoded []*record
	for i, want := range goldenItems {
		stored := content.items[i]
		if got := (Item[goldenValue]{stored.record.id, stored.record.time, stored.value}); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		message, _ := encodeMessage(want)
		encoded = append(encoded, &record{encoded: message})
	}
	if got := encodeBlob(encoded); !bytes.Equal(got, bytes.TrimSpace(golden)) {
		t.Errorf("the format has changed, so it needs a new version:\n%s", got)
	}
}

func TestKeysOfVersion1(t *testing.T) {
	for text, want := range map[string]blobKey{
		"1798192800000000000-k3vq7zt2m5xa4bcd":            {order: 1798192800000000000, nonce: "k3vq7zt2m5xa4bcd"},
		"0946684800000000000-k3vq7zt2m5xa4bcd-1798192830": {order: 946684800000000000, nonce: "k3vq7zt2m5xa4bcd", expires: time.Unix(1798192830, 0)},
	} {
		if got := parseKey(text); got != want || want.String() != text {
			t.Errorf("%s: parsed as %+v, written as %s", text, got, want)
		}
	}
}

// The golden file is a store as a release has left it. Never change it: add another.
func TestKeysOfVersion2(t *testing.T) {
	var golden map[string]json.RawMessage
	expect.NoError(t, json.Unmarshal(expect.Must(os.ReadFile("testdata/store-v2.json")), &golden))
	keys := slices.Sorted(maps.Keys(golden))
	for _, text := range keys {
		key := parseKey(text)
		expect.Equal(t, "key", key.String(), text)
		content, err := decodeBlob[goldenValue](golden[text])
		expect.NoError(t, err)
		var records []*record
		for _, item := range content.items {
			records = append(records, item.record)
		}
		expect.Equal(t, "has messages", len(records) > 0, key.kind == messagesKey)
		expect.Equal(t, "blob", string(encodeBlob(records)), string(golden[text]))
	}

	free, ofLiving, ofLeaver, heartbeat, farewell := keys[0], keys[1], keys[2], keys[3], keys[4]
	for seconds, want := range map[int64]survey{
		1798192810: {free: []string{free, ofLeaver}, nextFree: time.Unix(1798192840, 0)},
		1798192830: {free: []string{free, ofLeaver}, obsolete: []string{farewell}, nextFree: time.Unix(1798192840, 0)},
		1798192840: {free: []string{free, ofLiving, ofLeaver}, obsolete: []string{heartbeat, farewell}},
	} {
		if got := surveyKeys(keys, time.Unix(seconds, 0)); !reflect.DeepEqual(got, want) {
			t.Errorf("at %d: got %+v, want %+v", seconds, got, want)
		}
	}
}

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
