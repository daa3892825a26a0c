package flush_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/fault"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
)

var (
	err400 = fault.Mark(flush.Permanent(errors.New("400 Bad Request")), fault.Refusal)
	err500 = fault.Mark(errors.New("500 Internal Server Error"), fault.Failure)
)

// service is a sink that makes one request for each message, as the built-in ones do.
type service struct {
	mu       sync.Mutex
	answer   func(value int) error
	requests int
	arrived  []int
}

// answering returns a service that gives err for the bad values, or for all if none is named.
func answering(err error, bad ...int) *service {
	return &service{answer: func(value int) error {
		if len(bad) == 0 || slices.Contains(bad, value) {
			return err
		}
		return nil
	}}
}

func (s *service) Deliver(_ context.Context, batch []flush.Item[int]) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, item := range batch {
		s.requests++
		if err := s.answer(item.Value); err != nil {
			return i, err
		}
		s.arrived = append(s.arrived, item.Value)
	}
	return len(batch), nil
}

func (s *service) mend() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = func(int) error { return nil }
}

func (s *service) seen() (arrived []int, requests int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.arrived), s.requests
}

func (s *service) values() []int {
	arrived, _ := s.seen()
	return arrived
}

func TestDestinationThatRefusesEverythingLosesNothing(t *testing.T) {
	for _, workers := range []int{1, 4} {
		run(t, fmt.Sprint(workers, " workers"), func(t *testing.T) {
			var log logtest.Log
			store, sink := newStore(), answering(err400)
			park(t, store, upTo(500)...)
			opts := flush.QueueOptions{Store: store.plain(), Workers: workers, Logger: log.Logger()}
			q := newQueue(t, sink, opts)
			pass(10 * time.Minute)
			_, requests := sink.seen()
			atMost(t, "requests", requests, 500+45*workers)
			expect.Equal(t, "it is logged as an error", len(log.Errors("keeping the messages", "400")) > 0, true)
			took, err := stop(q)
			expect.NoError(t, err)
			expect.Equal(t, "took", took, 0)
			expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 500, Parked: 500})

			newQueue(t, sink, opts)
			pass(time.Minute)
			sink.mend()
			pass(36 * time.Second)
			same(t, sorted(sink.values()), upTo(500))
			expect.Equal(t, "in order", workers > 1 || slices.IsSorted(sink.values()), true)
		})
	}
}

func TestLoneRefusedMessage(t *testing.T) {
	run(t, "is rejected, each time that the destination has been well", func(t *testing.T) {
		q := newQueue(t, answering(err400, 1, 3), flush.QueueOptions{})
		for i := range 4 {
			send(t, q, i)
			pass(time.Second)
		}
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 4, Delivered: 2, Rejected: 2})
	})
	run(t, "is rejected during a shutdown too", func(t *testing.T) {
		q := newQueue(t, answering(err400), flush.QueueOptions{})
		send(t, q, 1)
		_, err := stop(q)
		expect.NoError(t, err)
		expect.Equal(t, "rejected", q.Stats().Rejected, 1)
	})
	run(t, "but not a trickle of them", func(t *testing.T) {
		sink := answering(err400)
		q := newQueue(t, sink, flush.QueueOptions{})
		for i := range 20 {
			send(t, q, i)
			pass(time.Minute)
		}
		sink.mend()
		pass(time.Minute)
		same(t, sink.values(), upTo(20)[1:])
	})
	run(t, "nor one from the store", func(t *testing.T) {
		store := newStore()
		park(t, store, 1)
		q := newQueue(t, answering(err400), flush.QueueOptions{Store: store.plain()})
		pass(time.Hour)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 1, Pending: 1})
	})
}

func TestGoodMessagesPassManyRefusedOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := answering(err400, upTo(500)...)
		q := newQueue(t, sink, flush.QueueOptions{})
		send(t, q, upTo(600)...)
		_, err := stop(q)
		expect.NoError(t, err)
		arrived, requests := sink.seen()
		same(t, arrived, upTo(600)[500:])
		atMost(t, "requests", requests, 1110)
		expect.Equal(t, "rejected", q.Stats().Rejected, 500)
	})
}

func TestQueueThatIsFullOfBadMessagesRecovers(t *testing.T) {
	for name, err := range map[string]error{"400": err400, "500": err500} {
		run(t, name, func(t *testing.T) {
			q := newQueue(t, answering(err, 0, 1), flush.QueueOptions{Capacity: 2})
			send(t, q, 0, 1)
			for range 600 {
				pass(time.Second)
				_ = q.Send(2)
			}
			pass(time.Second)
			expect.Equal(t, "rejected", q.Stats().Rejected, 2)
			expect.Equal(t, "pending", q.Stats().Pending, 0)
		})
	}
	run(t, "and a bad destination costs little room and no message", func(t *testing.T) {
		q := newQueue(t, answering(err400), flush.QueueOptions{Capacity: 2})
		send(t, q, 0, 1)
		for range 24 * 60 {
			pass(time.Minute)
			_ = q.Send(2)
		}
		expect.Equal(t, "rejected", q.Stats().Rejected, 0)
		atMost(t, "pending after a day", int(q.Stats().Pending), 2+11)
	})
	run(t, "but an outage gets no room", func(t *testing.T) {
		q := newQueue(t, answering(errDown), flush.QueueOptions{Capacity: 2})
		send(t, q, 0, 1)
		pass(time.Hour)
		expect.Equal(t, "Send", q.Send(2), flush.ErrFull)
	})
}

func TestMessageThatAlwaysFailsHoldsUpNoOther(t *testing.T) {
	for _, bad := range [][]int{{0}, {90}, {0, 1, 2}, {10, 12, 100}} {
		for _, workers := range []int{1, 4} {
			run(t, fmt.Sprint(bad, " with ", workers, " workers"), func(t *testing.T) {
				sink := answering(err500, bad...)
				q := newQueue(t, sink, flush.QueueOptions{Workers: workers})
				send(t, q, upTo(181)...)
				pass(2 * time.Minute)
				same(t, sorted(sink.values()), slices.DeleteFunc(upTo(181), func(i int) bool { return slices.Contains(bad, i) }))
				// Other workers may deliver every good message before a bad one is set aside.
				// Only later messages then count against it.
				sent := 181
				for ; workers > 1 && sent < 186; sent++ {
					send(t, q, sent)
					pass(time.Minute)
				}
				expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: int64(sent), Delivered: int64(sent - len(bad)), Rejected: int64(len(bad))})
			})
		}
	}
	run(t, "within one shutdown", func(t *testing.T) {
		q := newQueue(t, answering(err500, 0), flush.QueueOptions{})
		send(t, q, upTo(181)...)
		expect.NoError(t, flushtest.Shutdown(grace, q))
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 181, Delivered: 180, Rejected: 1})
	})
	run(t, "and one success does not condemn it", func(t *testing.T) {
		q := newQueue(t, answering(err500, 0), flush.QueueOptions{})
		send(t, q, 0, 1)
		pass(time.Hour)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 2, Delivered: 1, Pending: 1})
	})
}

func TestFailingDestinationCostsNoMessage(t *testing.T) {
	run(t, "a long outage keeps the order too", func(t *testing.T) {
		sink := answering(err500)
		q := newQueue(t, sink, flush.QueueOptions{})
		send(t, q, upTo(500)...)
		pass(time.Hour)
		_, requests := sink.seen()
		atMost(t, "requests", requests, 400)
		sink.mend()
		pass(30 * time.Second)
		same(t, sink.values(), upTo(500))
	})
	for name, fails := range map[string]func(request int, random *rand.Rand) bool{
		"half of the requests fail":          func(_ int, random *rand.Rand) bool { return random.IntN(2) == 0 },
		"most of them do":                    func(_ int, random *rand.Rand) bool { return random.IntN(10) < 8 },
		"one of two backends comes back":     func(request int, _ *rand.Rand) bool { return request < 20 || request%2 == 0 },
		"the other one of the two does that": func(request int, _ *rand.Rand) bool { return request < 20 || request%2 == 1 },
	} {
		run(t, name, func(t *testing.T) {
			sink, random := &service{}, rand.New(rand.NewPCG(1, 2))
			sink.answer = func(int) error {
				if fails(sink.requests, random) {
					return err500
				}
				return nil
			}
			q := newQueue(t, sink, flush.QueueOptions{})
			send(t, q, upTo(1000)...)
			expect.NoError(t, q.Flush(t.Context()))
			same(t, sorted(sink.values()), upTo(1000))
		})
	}
}

func TestErrorsWithoutDoubtKeepStrictOrder(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		want flush.Stats
	}{
		"an unmarked one":                  {errDown, flush.Stats{Accepted: 3, Pending: 3}},
		"one that a wrapper calls its own": {flush.BadDestination(err500), flush.Stats{Accepted: 3, Pending: 3}},
		"one that a wrapper calls final":   {flush.Permanent(err500), flush.Stats{Accepted: 3, Delivered: 2, Rejected: 1}},
	} {
		run(t, name, func(t *testing.T) {
			q := newQueue(t, answering(c.err, 0), flush.QueueOptions{})
			send(t, q, upTo(3)...)
			pass(time.Hour)
			expect.Equal(t, "stats", q.Stats(), c.want)
		})
	}
}
