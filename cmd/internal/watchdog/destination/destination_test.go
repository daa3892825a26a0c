package destination

import (
	"context"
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
