package flush_test

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// The files in testdata are what releases have stored. Never change one: add another.

// goldenTime is when the first message of each golden file was sent.
var goldenTime = time.Date(2026, 12, 25, 10, 0, 0, 0, time.UTC)

type goldenValue struct {
	Text  string `json:"text"`
	Count int64  `json:"count,omitempty"`
}

func passUntil(sinceGoldenTime time.Duration) { pass(time.Until(goldenTime.Add(sinceGoldenTime))) }

func TestBlobOfTheFirstReleaseOpens(t *testing.T) {
	blob := expect.Must(os.ReadFile("testdata/parked-v1.json"))
	for key, freeAfter := range map[string]time.Duration{
		"1798192800000000000-k3vq7zt2m5xa4bcd":            10 * time.Second, // parked
		"1798192800000000000-k3vq7zt2m5xa4bcd-1798192830": 30 * time.Second, // claimed
	} {
		run(t, key, func(t *testing.T) {
			passUntil(10 * time.Second)
			store := newStore()
			expect.NoError(t, store.plain().Put(t.Context(), queueName, key, blob))
			sink := pickUp[goldenValue](t, store, flush.QueueOptions{})
			if freeAfter > 10*time.Second {
				passUntil(freeAfter - time.Second)
				expect.Equal(t, "delivered early", len(sink.Values()), 0)
				passUntil(freeAfter)
			}
			same(t, sink.Items(), []flush.Item[goldenValue]{
				{ID: "k3vq7zt2m5xa4bcd-1", Time: goldenTime, Value: goldenValue{Text: "disk <90%> full\n磁盘"}},
				{ID: "k3vq7zt2m5xa4bcd-2", Time: goldenTime.Add(1123456789), Value: goldenValue{"second", 1<<63 - 1}},
			})
		})
	}
}

func TestHeartbeatsAndFarewellsOfAReleaseAreRespected(t *testing.T) {
	var golden map[string]json.RawMessage
	expect.NoError(t, json.Unmarshal(expect.Must(os.ReadFile("testdata/store-v2.json")), &golden))
	synctest.Test(t, func(t *testing.T) {
		passUntil(20 * time.Second)
		store := newStore()
		for key, blob := range golden {
			expect.NoError(t, store.plain().Put(t.Context(), queueName, key, blob))
		}
		sink := pickUp[goldenValue](t, store, flush.QueueOptions{})
		passUntil(39 * time.Second)
		same(t, sink.Values(), []goldenValue{{Text: "free"}, {Text: "its owner has left"}})
		passUntil(41 * time.Second)
		same(t, sink.Values(), []goldenValue{{Text: "free"}, {Text: "its owner has left"}, {Text: "its owner lives"}})
		expect.Equal(t, "blobs left", len(store.content()), 0)
	})
}

// The folder has what two queues parked, and what a third had saved when it was killed.
func TestFolderOfAReleaseOpensWhole(t *testing.T) {
	type order struct {
		ID    string         `json:"id"`
		Cents int64          `json:"cents,omitempty"`
		Note  string         `json:"note,omitempty"`
		Tags  map[string]any `json:"tags,omitempty"`
	}
	dir := t.TempDir()
	expect.NoError(t, os.CopyFS(dir, os.DirFS("testdata/folder-10fd5f5")))
	synctest.Test(t, func(t *testing.T) {
		passUntil(20 * time.Second)
		store, sink := expect.Must(dirstore.New(dir)), &flushtest.Sink[order]{}
		q := expect.Must(flush.NewQueue("shop/orders", sink, flush.QueueOptions{Store: store}))
		pass(time.Minute)
		expect.NoError(t, q.OnShutdown(t.Context()))
		var got []string
		for _, item := range sink.Items() {
			got = append(got, fmt.Sprintf("%s %v %s", item.ID, item.Time.Sub(goldenTime), expect.Must(json.Marshal(item.Value))))
		}
		same(t, got, []string{
			`rmnagezqodxshfy2-1 0s {"id":"parked","note":"disk \u003c90%\u003e full\n磁盘"}`,
			`rmnagezqodxshfy2-2 0s {"id":"parked too","cents":9223372036854775807,"tags":{"rate":0.5,"user":1234567890123456789}}`,
			`43sevgeugkk4u7yb-1 1s {"id":"saved, then left"}`,
			`irla7hnte7ynba7v-1 2.025s {"id":"killed 0"}`,
			`irla7hnte7ynba7v-2 2.025s {"id":"killed 1"}`,
		})
		same(t, expect.Must(store.List(t.Context(), "shop/orders")), nil)
	})
}

// Replicas of two releases share a store during a rollout, so a change here needs a new version.
func TestQueueWritesTheReleasedFormat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		passUntil(0)
		store, sink := newStore(), make(chan string, 1)
		q := newQueue(t, flush.SinkFunc[goldenValue](func(_ context.Context, batch []flush.Item[goldenValue]) (int, error) {
			sink <- batch[0].ID
			return 0, flush.RetryAfter(errDown, time.Hour)
		}), flush.QueueOptions{Store: store.plain()})
		send(t, q, goldenValue{"disk <90%> full\n磁盘", 1<<63 - 1})
		expect.NoError(t, q.Sync(t.Context()))
		pass(10 * time.Second)
		written := store.content()
		_, err := stop(q)
		expect.NoError(t, err)
		maps.Copy(written, store.content())

		keys := slices.Sorted(maps.Keys(written))
		shape := regexp.MustCompile(`^1798192800000000000-[a-z2-7]{32}-1798192824 alive-[a-z2-7]{16}-1798192832 left-[a-z2-7]{16}-1798192832$`)
		if !shape.MatchString(strings.Join(keys, " ")) {
			t.Fatalf("got the keys %q", keys)
		}
		message := `{"id":"` + <-sink + `","time":"2026-12-25T10:00:00Z","value":{"text":"disk <90%> full\n磁盘","count":9223372036854775807}}`
		for i, list := range []string{"[" + message + "]", "[]", "[]"} {
			want := fmt.Sprintf(`{"version":1,"crc32":%d,"messages":%s}`, crc32.ChecksumIEEE([]byte(list)), list)
			expect.Equal(t, keys[i], string(written[keys[i]]), want)
		}
	})
}
