package httpdrain

import (
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// A client that has stopped reading is polled until the ceiling.
func TestALongWaitTakesFewPolls(t *testing.T) {
	began := time.Now()
	c := &conn{ending: ending{began: began, polledAt: began, latest: began.Add(27 * time.Second)}}
	expect.Equal(t, "the first pause", c.nextPoll().Sub(began), transitWait)

	polls, polledAtLatest := 0, false
	for ; c.ending.polledAt.Sub(began) < 30*time.Second; polls++ {
		c.ending.polledAt = c.nextPoll()
		polledAtLatest = polledAtLatest || c.ending.polledAt.Equal(c.ending.latest)
	}
	if polls > 5*30 || !polledAtLatest {
		t.Errorf("%d polls in 30s, one at the latest time: %v; want at most 5 a second, and true", polls, polledAtLatest)
	}
}
