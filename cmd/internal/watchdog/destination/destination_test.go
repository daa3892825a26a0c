package destination

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func TestAReportThatIsSetAsideIsNotSafe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mended atomic.Bool
		queue := expect.Must(flush.NewQueue("http", flush.SinkFunc[string](func(_ context.Context, batch []flush.Item[string]) (int, error) {
			if batch[0].Value == "bad" && !mended.Load() {
				panic("this one fails")
			}
			return 1, nil
		}), flush.QueueOptions{Logger: logr.Discard()}))
		expect.NoError(t, queue.Send("bad"))
		expect.NoError(t, queue.Send("good"))
		time.Sleep(time.Minute)
		expect.Error(t, awaitDelivery(t.Context(), queue), "set aside")

		mended.Store(true)
		time.Sleep(10 * time.Minute)
		expect.NoError(t, awaitDelivery(t.Context(), queue))
		expect.NoError(t, queue.OnShutdown(t.Context()))
	})
}

func TestAReportThatAFullQueueRefusesGetsNoReceipt(t *testing.T) {
	for _, full := range []string{"chat", "http"} {
		synctest.Test(t, func(t *testing.T) {
			api := &apiServer{code: http.StatusCreated}
			s := &Set{log: logr.Discard(), total: newReportCounter(), events: api.events(t, 0)}
			s.chats = newFolder(func(text string) bool { return full != "chat" || text == killIn("first").Text })
			if full == "http" {
				slow := flush.SinkFunc[httpMessage](func(context.Context, []flush.Item[httpMessage]) (int, error) {
					time.Sleep(time.Second)
					return 1, nil
				})
				s.http = expect.Must(flush.NewQueue("http", slow, flush.QueueOptions{Capacity: 1, Logger: logr.Discard()}))
				defer func() { expect.NoError(t, s.http.OnShutdown(t.Context())) }()
			}
			s.Report(killIn("first"))
			s.Report(killIn("second"))
			time.Sleep(time.Hour)
			expect.Equal(t, "Events, undelivered ones and confirmations with a full "+full+" queue",
				[3]int32{api.writes.Load(), api.undelivered.Load(), api.confirmed.Load()}, [3]int32{2, 1, 0})
		})
	}
}
