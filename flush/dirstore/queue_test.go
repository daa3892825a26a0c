//go:build unix

package dirstore

import (
	"context"
	"errors"
	"os"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

func TestAHugeFileIsLoggedAndLeftUnread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := expect.Must(New(t.TempDir()))
		down, _ := sinktest.Queue(t, flush.SinkFunc[string](func(context.Context, []flush.Item[string]) (int, error) {
			return 0, flush.RetryAfter(errors.New("busy"), time.Hour)
		}), flush.QueueOptions{Store: store})
		sinktest.Send(t, down, "parked")
		expect.NoError(t, down.OnShutdown(t.Context()))
		put(t, store, t.Name(), "0-huge")
		huge := expect.Must(store.path(t.Context(), t.Name(), "0-huge"))
		expect.NoError(t, os.Truncate(huge, 3<<30))

		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		next, log := sinktest.Queue(t, flush.SinkFunc[string](func(_ context.Context, batch []flush.Item[string]) (int, error) {
			return len(batch), nil
		}), flush.QueueOptions{Store: store})
		time.Sleep(time.Minute)
		runtime.ReadMemStats(&after)

		expect.Equal(t, "delivered", next.Stats().Delivered, 1)
		expect.Equal(t, "size", expect.Must(os.Stat(huge)).Size(), 3<<30)
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 32<<20 || len(log.Errors("0-huge", "damaged")) == 0 {
			t.Errorf("allocated %d bytes, and logged\n%s", allocated, log)
		}
	})
}
