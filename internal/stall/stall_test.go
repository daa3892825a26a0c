package stall_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/stall"
)

func TestWhenAConnectionIsGivenUp(t *testing.T) {
	const s, ms = time.Second, time.Millisecond
	for name, tc := range map[string]struct {
		wait                   stall.Wait
		latest, movesFor, want time.Duration
	}{
		"half a header":                  {stall.ForRequest, 8 * s, 0, 1500 * ms},
		"a slow header":                  {stall.ForRequest, 8 * s, 3 * s, 4500 * ms},
		"an endless header":              {stall.ForRequest, 8 * s, 20 * s, 8 * s},
		"a client that never reads":      {stall.ForReader, 8 * s, 0, 4 * s},
		"the same, with little time":     {stall.ForReader, s, 0, s},
		"a reply that is still moving":   {stall.ForReader, 8 * s, 9 * s, 9500 * ms},
		"a handler that returned late":   {stall.ForReader, -s, 0, 50 * ms},
		"an idle gRPC client":            {stall.ForPing, 8 * s, 0, 6500 * ms},
		"a busy hijacked connection":     {stall.ForOwner, 8 * s, 20 * s, 8 * s},
		"one whose bytes cannot be seen": {stall.ForOwner.UntilLatest(), 27 * s, 0, 27 * s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began, looks := time.Now(), 0
				watch := stall.NewWatch(began.Add(tc.latest))
				for ; !watch.Stalled(tc.wait, uint64(min(time.Since(began), tc.movesFor))); looks++ {
					time.Sleep(time.Until(watch.NextLook(tc.wait)))
				}
				if took := time.Since(began); took != tc.want || looks > 40+int(took/(250*ms)) {
					t.Errorf("gave up after %v and %d looks, want %v and about 4 looks a second", took, looks, tc.want)
				}
			})
		})
	}
}

func TestAReaderThatMovesInStepsOutlastsTheLatestTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		watch := stall.NewWatch(began.Add(2500 * time.Millisecond))
		for time.Since(began) < time.Minute {
			if watch.Stalled(stall.ForReader, uint64(time.Since(began)/time.Second)) {
				t.Fatalf("gave up after %v", time.Since(began))
			}
			time.Sleep(time.Until(watch.NextLook(stall.ForReader)))
		}
	})
}
