package flush_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/fault"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
)

// These are what a built-in sink returns.
var (
	err400 = fault.Mark(errors.New("400 Bad Request"), fault.Refusal)
	err403 = fault.Mark(flush.BadDestination(errors.New("403 Forbidden")), fault.Refusal)
	err500 = fault.Mark(errors.New("500 Internal Server Error"), fault.Failure)

	// A service takes these as orders to hang or to panic.
	errHang, errPanic = errors.New("hang"), errors.New("panic")

	doubtfulAnswers = map[string]error{"400": err400, "403": err403, "500": err500, "a timeout": errHang, "a panic": errPanic}
)

// act turns an order to hang or to panic into that.
func act(ctx context.Context, answer error) error {
	switch {
	case errors.Is(answer, errPanic):
		panic("cannot render")
	case errors.Is(answer, errHang):
		<-ctx.Done()
		return fault.Mark(ctx.Err(), fault.Failure)
	}
	return answer
}

// service is a sink that makes one request in each call, as the HTTP sink does.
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

func (s *service) Deliver(ctx context.Context, batch []flush.Item[int]) (int, error) {
	s.mu.Lock()
	s.requests++
	err := s.answer(batch[0].Value)
	if err == nil {
		s.arrived = append(s.arrived, batch[0].Value)
	}
	s.mu.Unlock()
	if err != nil {
		return 0, act(ctx, err)
	}
	return 1, nil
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

func without(values []int, bad ...int) []int {
	return slices.DeleteFunc(values, func(v int) bool { return slices.Contains(bad, v) })
}

// forEachAnswer runs a test for each way in which a message can fail, with 1 and 8 workers.
func forEachAnswer(t *testing.T, test func(t *testing.T, answer error, workers int)) {
	for name, answer := range doubtfulAnswers {
		for _, workers := range []int{1, 8} {
			run(t, fmt.Sprint(name, ", ", workers, " workers"), func(t *testing.T) { test(t, answer, workers) })
		}
	}
}

// rejectedValues replays what the store has under NAME/rejected.
func rejectedValues(t *testing.T, store *memStore) []int {
	sink := &flushtest.Sink[int]{}
	q := expect.Must(flush.NewQueue(queueName+"/rejected", sink, flush.QueueOptions{Store: store.plain()}))
	expect.NoError(t, q.OnShutdown(t.Context()))
	return sorted(sink.Values())
}

func TestOthersGetPastAMessageThatKeepsFailing(t *testing.T) {
	forEachAnswer(t, func(t *testing.T, answer error, workers int) {
		var log logtest.Log
		sink := answering(answer, 90)
		q := newQueue(t, sink, flush.QueueOptions{Workers: workers, Logger: log.Logger()})
		send(t, q, upTo(300)...)
		flushed := make(chan error, 1)
		go func() { flushed <- q.Flush(t.Context()) }()
		switch {
		case errors.Is(answer, errHang):
			pass(30 * time.Second)
		case fault.Of(answer) == fault.Refusal:
			pass(0)
		default:
			pass(10 * time.Second)
		}
		same(t, sorted(sink.values()), without(upTo(300), 90))
		expect.Equal(t, "in order", workers > 1 || slices.IsSorted(sink.values()), true)

		send(t, q, 300)
		pass(2 * time.Minute)
		mentions(t, <-flushed, "set aside")
		expect.NoError(t, q.Flush(t.Context()))
		expect.Equal(t, "it is logged", len(log.Errors("set aside")) > 0, true)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 301, Delivered: 300, Pending: 1})

		pass(45 * time.Minute)
		sink.mend()
		pass(5*time.Minute + 30*time.Second)
		expect.Equal(t, "stats once it is taken", q.Stats(), flush.Stats{Accepted: 301, Delivered: 301})
	})
}

func TestNewMessageGetsPastALoneFailingOne(t *testing.T) {
	forEachAnswer(t, func(t *testing.T, answer error, workers int) {
		sink := answering(answer, 0)
		q := newQueue(t, sink, flush.QueueOptions{Workers: workers})
		send(t, q, 0)
		pass(3 * time.Hour)
		expect.Equal(t, "stats with nothing to compare", q.Stats(), flush.Stats{Accepted: 1, Pending: 1})
		send(t, q, 1)
		if pass(time.Second); errors.Is(answer, errHang) {
			pass(30 * time.Second)
		}
		same(t, sink.values(), []int{1})
	})
}

func TestGoodMessagesPassManyBadOnes(t *testing.T) {
	for name, isBad := range map[string]func(int) bool{
		"the first 500":  func(v int) bool { return v < 500 },
		"one in ten":     func(v int) bool { return v%10 == 0 },
		"nine in ten":    func(v int) bool { return v%10 != 5 },
		"every other 50": func(v int) bool { return v/50%2 == 0 },
	} {
		for _, answer := range []error{err403, err500} {
			run(t, fmt.Sprint(name, " get ", answer), func(t *testing.T) {
				bad := slices.DeleteFunc(upTo(600), func(v int) bool { return !isBad(v) })
				sink := answering(answer, bad...)
				q := newQueue(t, sink, flush.QueueOptions{})
				send(t, q, upTo(600)...)
				pass(10 * time.Second)
				same(t, sorted(sink.values()), without(upTo(600), bad...))
			})
		}
	}
}

func TestGoodMessagesNeedNotWaitUntilEachBadOneIsTried(t *testing.T) {
	for _, pause := range []time.Duration{0, 10 * time.Minute} {
		run(t, fmt.Sprint("after ", pause), func(t *testing.T) {
			sink := &service{answer: func(v int) error { return map[bool]error{true: err403}[v < 2000 || v%2 == 1] }}
			q := newQueue(t, flush.SinkFunc[int](func(ctx context.Context, batch []flush.Item[int]) (int, error) {
				time.Sleep(10 * time.Millisecond)
				return sink.Deliver(ctx, batch)
			}), flush.QueueOptions{})
			send(t, q, upTo(2000)...)
			pass(pause)
			send(t, q, upTo(2100)[2000:]...)
			pass(10 * time.Second)
			expect.Equal(t, "arrived", len(sink.values()), 50)
		})
	}
}

func TestRetriesThatHangLeaveTheSinkToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := answering(errHang, upTo(20)...)
		q := newQueue(t, sink, flush.QueueOptions{})
		send(t, q, upTo(30)...)
		pass(15 * time.Minute)
		for v := 30; v < 40; v++ {
			send(t, q, v)
		}
		pass(30 * time.Second)
		same(t, sorted(sink.values()), upTo(40)[20:])
	})
}

func TestOutageIsNotManyBadMessages(t *testing.T) {
	forEachAnswer(t, func(t *testing.T, answer error, workers int) {
		var log logtest.Log
		store, sink := newStore(), answering(answer)
		park(t, store, upTo(500)...)
		q := newQueue(t, sink, flush.QueueOptions{Store: store.plain(), Workers: workers, Logger: log.Logger()})
		pass(3 * time.Hour)
		_, requests := sink.seen()
		atMost(t, "requests in each 20 s", requests/(3*180), 3)
		expect.Equal(t, "it is logged as an error", len(log.Errors("keeping the messages")) > 0, true)

		sink.mend()
		pass(time.Minute)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 500, Delivered: 500})
		arrived, stepsBack := sink.values(), 0
		for i := 1; i < len(arrived) && workers == 1; i++ {
			if arrived[i] < arrived[i-1] {
				stepsBack++
			}
		}
		atMost(t, "steps back in the order", stepsBack, 3)
	})
}

func TestShortOutageKeepsTheOrder(t *testing.T) {
	for name, answer := range map[string]error{"400": err400, "500": err500} {
		run(t, name, func(t *testing.T) {
			sink := answering(answer)
			q := newQueue(t, sink, flush.QueueOptions{})
			send(t, q, upTo(5)...)
			time.AfterFunc(2*time.Second, sink.mend)
			expect.NoError(t, q.Flush(t.Context()))
			same(t, sink.values(), upTo(5))
		})
	}
}

func TestMessageIsGivenUpAfterAnHourInWhichOthersArrived(t *testing.T) {
	forEachAnswer(t, func(t *testing.T, answer error, workers int) {
		for _, store := range []*memStore{nil, newStore()} {
			opts := flush.QueueOptions{Workers: workers}
			if store != nil {
				opts.Store = store.plain()
			}
			q := newQueue(t, answering(answer, 0, 1), opts)
			for v := range 60 {
				send(t, q, v)
				pass(time.Minute)
			}
			expect.Equal(t, "rejected within the hour", q.Stats().Rejected, 0)
			pass(10 * time.Minute)
			expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 60, Delivered: 58, Rejected: 2})
			if store != nil {
				same(t, rejectedValues(t, store), []int{0, 1})
				expect.Equal(t, "blobs left", len(store.content()), 0)
			}
		}
	})
}

func TestMessageStaysIfItCannotBeMoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logtest.Log
		store := newStore()
		for i := range 1000 {
			expect.NoError(t, store.plain().Put(t.Context(), queueName+"/rejected", fmt.Sprint(i), []byte("{}")))
		}
		q := newQueue(t, answering(err400, 0), flush.QueueOptions{Store: store.plain(), Logger: log.Logger()})
		send(t, q, 0, 1)
		pass(2 * time.Hour)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 2, Delivered: 1, Pending: 1})
		expect.Equal(t, "it is logged", len(log.Errors("cannot be moved", "1000 blobs")) > 0, true)

		expect.NoError(t, store.plain().Delete(t.Context(), queueName+"/rejected", "7"))
		pass(6 * time.Minute)
		same(t, rejectedValues(t, store), []int{0})
	})
}

func TestMessageThatIsSetAsideSurvivesAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &service{answer: func(v int) error { return map[bool]error{true: err500}[v != 1] }}
		q := newQueue(t, sink, flush.QueueOptions{})
		send(t, q, upTo(5)...)
		pass(3 * time.Hour)
		sink.mend()
		pass(6 * time.Minute)
		same(t, sorted(sink.values()), upTo(5))
	})
}

func TestQueueThatIsFullOfBadMessagesRecovers(t *testing.T) {
	forEachAnswer(t, func(t *testing.T, answer error, workers int) {
		store, sink := newStore(), answering(answer, 0, 1, 2)
		q := newQueue(t, sink, flush.QueueOptions{Capacity: 3, Workers: workers, Store: store.plain()})
		send(t, q, 0, 1, 2)
		pass(59 * time.Minute)
		expect.Equal(t, "Send within the hour", q.Send(3), flush.ErrFull)
		pass(5 * time.Minute)
		expect.Equal(t, "rejected to make room", q.Stats().Rejected, 1)
		send(t, q, 3)
		pass(2 * time.Minute)
		same(t, sink.values(), []int{3})
	})
	run(t, "also if they come from the store", func(t *testing.T) {
		store, sink := newStore(), answering(err400, 0, 1)
		park(t, store, upTo(4)...)
		newQueue(t, sink, flush.QueueOptions{Capacity: 4, Store: store.plain()})
		pass(65 * time.Minute)
		same(t, sink.values(), []int{2, 3})
	})
	run(t, "but a plain error is never the message's fault", func(t *testing.T) {
		q := newQueue(t, answering(errDown), flush.QueueOptions{Capacity: 2})
		send(t, q, 0, 1)
		pass(3 * time.Hour)
		expect.Equal(t, "Send", q.Send(2), flush.ErrFull)
	})
}

func TestMessageThatIsSetAsideDoesNotDelayAStop(t *testing.T) {
	for name, c := range map[string]struct {
		answer error
		store  flush.Store
		want   flush.Stats
	}{
		"with a store it is parked": {err400, newStore().plain(), flush.Stats{Accepted: 3, Delivered: 2, Parked: 1}},
		"a refused one is rejected": {err403, nil, flush.Stats{Accepted: 3, Delivered: 2, Rejected: 1}},
		"any other is abandoned":    {err500, nil, flush.Stats{Accepted: 3, Delivered: 2, Abandoned: 1}},
	} {
		run(t, name, func(t *testing.T) {
			sink := answering(c.answer, 0)
			q := newQueue(t, sink, flush.QueueOptions{Store: c.store})
			send(t, q, upTo(3)...)
			pass(10 * time.Minute)
			_, before := sink.seen()
			took, err := stop(q)
			_, after := sink.seen()
			expect.Equal(t, "took", took, 0)
			expect.Equal(t, "tries", after-before, 1)
			expect.Equal(t, "abandoned", int64(abandoned(err)), c.want.Abandoned)
			expect.Equal(t, "stats", q.Stats(), c.want)
		})
	}
}

func TestMessageThatIsSetAsideGetsItsLastTryAfterALongDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := answering(err500, 0)
		q := newQueue(t, sink, flush.QueueOptions{Store: newStore().plain()})
		send(t, q, 0, 1)
		pass(30 * time.Minute)
		expect.NoError(t, flushtest.Shutdown(time.Minute, flush.ShutdownFunc(func(ctx context.Context) error {
			defer sink.mend()
			defer time.Sleep(15 * time.Second)
			return q.OnShutdown(ctx)
		})))
		same(t, sink.values(), []int{1, 0})
	})
}

func TestOneBadCallInAShutdownIsNotTheEnd(t *testing.T) {
	answers := map[string]error{"a sink's own BadDestination": flush.BadDestination(errDown)}
	maps.Copy(answers, doubtfulAnswers)
	for name, answer := range answers {
		for _, grace := range []time.Duration{grace, 10 * time.Minute} {
			for _, store := range []flush.Store{nil, newStore().plain()} {
				run(t, fmt.Sprint(name, " in ", grace, ", store: ", store != nil), func(t *testing.T) {
					sink := &service{}
					sink.answer = func(int) error { return map[bool]error{true: answer}[sink.requests == 1] }
					q := newQueue(t, sink, flush.QueueOptions{Store: store})
					expect.NoError(t, flushtest.Shutdown(grace, flush.ShutdownFunc(func(ctx context.Context) error {
						defer send(t, q, upTo(100)...)
						return q.OnShutdown(ctx)
					})))
					same(t, sorted(sink.values()), upTo(100))
				})
			}
		}
	}
}

func TestFlakyDestinationCostsNoMessage(t *testing.T) {
	for name, fails := range map[string]func(request, value int, random *rand.Rand) bool{
		"half of the requests fail": func(_, _ int, random *rand.Rand) bool { return random.IntN(2) == 0 },
		"one of two backends fails": func(request, _ int, _ *rand.Rand) bool { return request%2 == 0 },
		"one shard of ten is down for two minutes": func(_, value int, _ *rand.Rand) bool {
			return value%10 == 0 && time.Now().Minute() < 2 // The fake clock starts at midnight.
		},
	} {
		for _, workers := range []int{1, 8} {
			run(t, fmt.Sprint(name, ", ", workers, " workers"), func(t *testing.T) {
				sink, random := &service{}, rand.New(rand.NewPCG(1, 2))
				sink.answer = func(value int) error { return map[bool]error{true: err500}[fails(sink.requests, value, random)] }
				q := newQueue(t, sink, flush.QueueOptions{Workers: workers})
				send(t, q, upTo(1000)...)
				pass(50 * time.Minute)
				same(t, sorted(sink.values()), upTo(1000))
			})
		}
	}
}

func TestOverloadedDestinationCostsNoMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots, refused := make(chan struct{}, 2), atomic.Int64{}
		q := newQueue(t, flush.SinkFunc[int](func(context.Context, []flush.Item[int]) (int, error) {
			select {
			case slots <- struct{}{}:
				time.Sleep(20 * time.Millisecond)
				<-slots
				return 1, nil
			default:
				refused.Add(1)
				return 0, err500
			}
		}), flush.QueueOptions{Workers: 8})
		send(t, q, upTo(5000)...)
		pass(3 * time.Minute)
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 5000, Delivered: 5000})
		atMost(t, "calls that were refused", int(refused.Load()), 5000)
	})
}

func TestPlainErrorHoldsUpNoOtherWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := answering(errDown, 0)
		q := newQueue(t, sink, flush.QueueOptions{Workers: 4})
		send(t, q, upTo(100)...)
		time.AfterFunc(3*time.Hour, sink.mend)
		pass(time.Second)
		same(t, sorted(sink.values()), upTo(100)[1:])
		expect.NoError(t, q.Flush(t.Context()))
		expect.Equal(t, "stats", q.Stats(), flush.Stats{Accepted: 100, Delivered: 100})
	})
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
