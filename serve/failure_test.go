package serve_test

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/serve"
)

func alertOf(t *testing.T, alerts *flush.Queue[string]) serve.Runnable {
	return flush.OnFailure(func(_ context.Context, cause error) {
		time.Sleep(100 * time.Millisecond)
		expect.NoError(t, alerts.Send(cause.Error()))
	})
}

func TestTheAlertAboutAFailureArrives(t *testing.T) {
	failures := map[string]func() serve.Runnable{
		"commit failed": func() serve.Runnable { return loop(func(context.Context) error { return errCommit }) },
		"panic: oh no":  func() serve.Runnable { return loop(func(context.Context) error { panic("oh no") }) },
		"is nil":        func() serve.Runnable { return serve.HTTP("web", nil, nil) }, // This is a failed start.
	}
	ways := map[string]func(*flush.Queue[string]) serve.Runnable{
		"given":        func(q *flush.Queue[string]) serve.Runnable { return q },
		"in the state": func(q *flush.Queue[string]) serve.Runnable { return flush.NewRunnable("state", q) },
		"forgotten":    func(*flush.Queue[string]) serve.Runnable { return flush.NewRunnable("state", flush.NoState{}) },
	}
	for text, failure := range failures {
		for name, way := range ways {
			t.Run(text+"/"+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					sink, began := &flushtest.Sink[string]{}, time.Now()
					sink.SetDelay(time.Second)
					alerts := newAlerts(sink)
					s := startService(t, serve.Options{}, way(alerts), alertOf(t, alerts), failure())
					err := <-s.done
					expect.Error(t, err, text)
					expect.Equal(t, "the alerts", strings.Join(sink.Values(), "|"), err.Error())
					expect.Equal(t, "took", time.Since(began).Truncate(100*time.Millisecond), 1100*time.Millisecond)
					s.reports(t, `{"name":"alerts","accepted":1,"delivered":1}`)
					expect.Equal(t, "the queue is open", alerts.Send("more") == nil, name != "given")
					expect.NoError(t, alerts.OnShutdown(t.Context()))
				})
			})
		}
	}
}

func TestAFailedStartWaitsTwoSecondsAtMost(t *testing.T) {
	for name, tc := range map[string]struct {
		alert func(*flush.Queue[string])
		took  time.Duration
	}{
		"with empty queues":        {func(*flush.Queue[string]) {}, 0},
		"for a chat that hangs":    {func(q *flush.Queue[string]) { _ = q.Send("lost") }, 2 * time.Second},
		"for an alert that hangs":  {func(*flush.Queue[string]) { time.Sleep(time.Hour) }, 2 * time.Second},
		"for an alert that panics": {func(*flush.Queue[string]) { panic("oh no") }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sink, began := &flushtest.Sink[string]{}, time.Now()
				sink.SetDelay(time.Hour)
				alerts := newAlerts(sink)
				s := startService(t, serve.Options{}, alerts, flush.OnFailure(func(context.Context, error) { tc.alert(alerts) }), serve.Backend(nil))
				expect.Error(t, <-s.done, "part 3 of 3 is nil")
				expect.Equal(t, "took", time.Since(began).Truncate(100*time.Millisecond), tc.took)
				time.Sleep(time.Hour)
			})
		})
	}
}

func TestOnFailureIsSilentAfterTheSignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := startService(t, serve.Options{}, flush.OnFailure(func(context.Context, error) { t.Error("it ran") }),
			loop(func(ctx context.Context) error { <-ctx.Done(); return errCommit })).stop()
		expect.Error(t, err, "commit failed")
	})
}

func TestAForgottenQueueIsAwaitedWhileItDelivers(t *testing.T) {
	for perMessage, want := range map[time.Duration]struct {
		took   time.Duration
		report string
	}{
		time.Second:     {5 * time.Second, `"outcome":"finished"`},
		3 * time.Second: {2 * time.Second, `{"name":"alerts","accepted":5,"delivered":0,"abandoned":5}`},
	} {
		synctest.Test(t, func(t *testing.T) {
			forgotten := newAlerts(flush.SinkFunc[string](func(context.Context, []flush.Item[string]) (int, error) {
				time.Sleep(perMessage)
				return 1, nil
			}))
			s := afterRequests(t, 5, func(*http.Request) { expect.NoError(t, forgotten.Send("alert")) })
			s.stopsAfter(t, want.took)
			s.reports(t, want.report)
			expect.NoError(t, forgotten.OnShutdown(t.Context()))
			expect.Equal(t, "delivered by the queue, which was never stopped", forgotten.Stats().Delivered, 5)
		})
	}
}

func TestQueuesCloseWhenAllAreEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &flushtest.Sink[string]{}
		queues := []serve.Runnable{newAlerts(sink)}
		for range 2 {
			next := queues[len(queues)-1].(*flush.Queue[string])
			queues = append(queues, newAlerts(flush.SinkFunc[string](func(_ context.Context, batch []flush.Item[string]) (int, error) {
				time.Sleep(50 * time.Millisecond)
				return 1, next.Send(batch[0].Value)
			})))
		}
		s := afterRequests(t, 50, func(*http.Request) { expect.NoError(t, queues[2].(*flush.Queue[string]).Send("alert")) }, queues...)
		s.stopsAfter(t, 2550*time.Millisecond)
		expect.Equal(t, "arrived", len(sink.Values()), 50)
	})
}

func TestARejectedMessageMakesTheStopUnclean(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &flushtest.Sink[string]{}
		sink.SetError(flush.Permanent(errCommit))
		alerts := newAlerts(sink)
		s := afterRequests(t, 1, func(*http.Request) { expect.NoError(t, alerts.Send("bad")) }, alerts)
		s.stopsAfter(t, 0)
		s.isClean(t, false)

		expect.Error(t, <-startService(t, serve.Options{}, alerts).done, `queue "alerts" has been closed`)
	})
}

func TestAPartWithNoLoggerLogsWhereRunDoesOrElseToSlog(t *testing.T) {
	var fallback logtest.Log
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(logr.ToSlogHandler(fallback.Logger())))
	synctest.Test(t, func(t *testing.T) {
		reject := func() {
			sink := &flushtest.Sink[string]{}
			sink.SetError(flush.Permanent(errCommit))
			alerts := newAlerts(sink)
			expect.NoError(t, alerts.Send("bad"))
			synctest.Wait()
		}
		reject()
		s := afterRequests(t, 1, func(*http.Request) {})
		reject()
		s.stopsAfter(t, 0)
		expect.Equal(t, "lines in slog", len(fallback.Errors("commit failed")), 1)
		expect.Equal(t, "lines in Run's log", len(s.log.Errors("commit failed")), 1)
	})
}

func TestAContextThatCannotEndIsWarnedOf(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logtest.Log
		err := serve.Run(context.Background(), serve.Options{Logger: log.Logger()}, loop(func(context.Context) error { return errCommit }))
		expect.Error(t, err, "commit failed")
		expect.Equal(t, "warnings", len(log.Lines("SIGTERM will kill the process")), 1)
	})
}
