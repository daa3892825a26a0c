package telegram_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/botapi"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

// inGroup runs test on a fake clock, with a queue that posts to a group.
func inGroup(t *testing.T, test func(*testing.T, *botapi.Server, *flush.Queue[string], *logtest.Log)) {
	synctest.Test(t, func(t *testing.T) {
		api := &botapi.Server{}
		api.SetDelay(100 * time.Millisecond)
		q, log := sinktest.Queue(t, newSink(t, group, api), flush.QueueOptions{})
		test(t, api, q, log)
	})
}

func TestABacklogArrivesInFourCallsWithinTheCeiling(t *testing.T) {
	for _, gap := range []time.Duration{0, time.Microsecond, 500 * time.Microsecond} {
		inGroup(t, func(t *testing.T, api *botapi.Server, q *flush.Queue[string], _ *logtest.Log) {
			api.SetDelay(0) // so that the first calls catch the fewest messages
			start, texts := time.Now(), sinktest.Numbered(200)
			for _, text := range texts[:100] {
				sinktest.Send(t, q, text)
				time.Sleep(gap)
			}
			sinktest.Send(t, q, texts[100:]...)
			if err := q.OnShutdown(t.Context()); err != nil {
				t.Error(err)
			}
			wantLines(t, api, texts)
			if calls, took := len(api.Calls()), time.Since(start); calls > 4 || took > 9*time.Second {
				t.Errorf("%v apart: %d calls in %v", gap, calls, took)
			}
		})
	}
}

// A group's next call can be 3.5 s away, and has to carry what is sent meanwhile:
// after a drain of 5 s, the ceiling leaves no time for a second one.
func TestTheLastMessageWaitsForOneCallOnly(t *testing.T) {
	for n := 100; n < 140; n += 3 {
		inGroup(t, func(t *testing.T, api *botapi.Server, q *flush.Queue[string], log *logtest.Log) {
			texts := sinktest.Numbered(n)
			for _, text := range texts {
				time.Sleep(100 * time.Millisecond)
				sinktest.Send(t, q, text)
			}
			last := time.Now()
			sinktest.Drain(t, q)
			wantLines(t, api, texts)
			if took := time.Since(last); took > 4*time.Second {
				t.Errorf("the last of %d took %v", n, took)
			}
			if lines := log.Errors(); len(lines) > 0 {
				t.Errorf("pacing was logged as an error: %s", lines[0])
			}
		})
	}
}

func TestThePaceNeverMeetsA429(t *testing.T) {
	for chatID, atLeast := range map[string]int{group: 50, "@channel": 50, "4242": 175} {
		synctest.Test(t, func(t *testing.T) {
			api := &botapi.Server{}
			sink := newSink(t, chatID, api)
			first, _ := sinktest.Queue(t, sink, flush.QueueOptions{Workers: 3})
			second, _ := sinktest.Queue(t, sink, flush.QueueOptions{})
			for _, text := range sinktest.Numbered(600) {
				sinktest.Send(t, first, text)
				sinktest.Send(t, second, text)
				time.Sleep(300 * time.Millisecond)
			}
			sinktest.Drain(t, first)
			sinktest.Drain(t, second)
			if calls, posted := len(api.Calls()), len(api.Messages()); calls != posted || posted < atLeast || len(api.Lines()) != 1200 {
				t.Errorf("chat %s: %d calls posted %d messages of %d lines", chatID, calls, posted, len(api.Lines()))
			}
		})
	}
}

func TestOutagesLoseNothing(t *testing.T) {
	for _, mode := range []botapi.Mode{botapi.Down, botapi.BadGateway, botapi.Throttled} {
		inGroup(t, func(t *testing.T, api *botapi.Server, q *flush.Queue[string], _ *logtest.Log) {
			api.SetMode(mode)
			sinktest.Send(t, q, sinktest.Numbered(10)...)
			time.Sleep(20 * time.Second)
			api.SetMode(botapi.Up)
			sinktest.Drain(t, q)
			wantLines(t, api, sinktest.Numbered(10))
			calls := api.Calls()
			for i, call := range calls[:len(calls)-1] {
				if gap := calls[i+1].Time.Sub(call.Time); call.Status == http.StatusTooManyRequests && gap < 5*time.Second {
					t.Errorf("called again %v after a 429", gap)
				}
			}
		})
	}
}

func TestThePaceDoesNotHideWhyMessagesWereAbandoned(t *testing.T) {
	for left := 8 * time.Second; left < 9*time.Second; left += 100 * time.Millisecond {
		inGroup(t, func(t *testing.T, api *botapi.Server, q *flush.Queue[string], _ *logtest.Log) {
			api.SetMode(botapi.BadGateway)
			sinktest.Send(t, q, "text")
			ctx, cancel := context.WithTimeout(t.Context(), left)
			defer cancel()
			if err := q.OnShutdown(ctx); err == nil || !strings.Contains(err.Error(), "502 Bad Gateway") {
				t.Errorf("after %v: got %v", left, err)
			}
		})
	}
}

func TestABadDestinationKeepsTheMessages(t *testing.T) {
	inGroup(t, func(t *testing.T, api *botapi.Server, q *flush.Queue[string], log *logtest.Log) {
		api.BreakChat(group, http.StatusBadRequest, "chat not found")
		sinktest.Send(t, q, sinktest.Numbered(10)...)
		time.Sleep(time.Minute)
		if len(log.Errors("chat not found")) == 0 || q.Stats().Pending != 10 || len(api.Calls()) > 15 {
			t.Errorf("got %+v after %d calls, and the log\n%s", q.Stats(), len(api.Calls()), log)
		}
		api.BreakChat(group, 0, "")
		sinktest.Drain(t, q)
		wantLines(t, api, sinktest.Numbered(10))
	})
}

func TestARefusedDigestIsBisected(t *testing.T) {
	for _, bad := range []int{0, 1, 57, 127} {
		inGroup(t, func(t *testing.T, api *botapi.Server, q *flush.Queue[string], _ *logtest.Log) {
			texts := sinktest.Numbered(128)
			api.RefuseText(texts[bad])
			// While this call is under way, all the texts gather into one digest.
			sinktest.Send(t, q, "earlier")
			synctest.Wait()
			sinktest.Send(t, q, texts...)
			sinktest.Drain(t, q)
			wantLines(t, api, slices.Concat([]string{"earlier"}, texts[:bad], texts[bad+1:]))
			if stats, calls := q.Stats(), len(api.Calls())-1; stats.Rejected != 1 || calls > 15 {
				t.Errorf("message %d: got %+v in %d calls", bad, stats, calls)
			}
		})
	}
}

func TestBlankMessagesDoNotBreakUpADigest(t *testing.T) {
	inGroup(t, func(t *testing.T, api *botapi.Server, q *flush.Queue[string], _ *logtest.Log) {
		for _, text := range sinktest.Numbered(50) {
			sinktest.Send(t, q, text, "\n")
		}
		sinktest.Drain(t, q)
		wantLines(t, api, sinktest.Numbered(50))
		if stats, calls := q.Stats(), len(api.Calls()); stats.Rejected != 50 || stats.Delivered != 50 || calls > 2 {
			t.Errorf("got %+v in %d calls", stats, calls)
		}
	})
}

func TestNoPartOfALongMessageIsSentTwice(t *testing.T) {
	inGroup(t, func(t *testing.T, api *botapi.Server, q *flush.Queue[string], _ *logtest.Log) {
		text := strings.Repeat("a😀ж€", 64<<10/10) // more parts than one attempt has time for
		sinktest.Send(t, q, text)
		time.Sleep(250 * time.Millisecond)
		api.SetMode(botapi.BadGateway)
		time.Sleep(10 * time.Second)
		if posted := len(api.Messages()); posted != 2 || q.Stats().Delivered != 0 {
			t.Errorf("%d parts were posted before the outage; %+v", posted, q.Stats())
		}
		api.SetMode(botapi.Up)
		sinktest.Drain(t, q)
		if got := strings.Join(api.Lines(), ""); got != text || q.Stats().Delivered != 1 {
			t.Errorf("got %d of %d bytes; %+v", len(got), len(text), q.Stats())
		}
	})
}
