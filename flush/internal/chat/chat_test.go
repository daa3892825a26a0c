package chat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf16"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/fault"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/sinktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newSink(send func(text string) error) *Sink {
	return New(Service{Name: "test", Size: Size{Limit: 60, Width: utf16.RuneLen}, PerMinute: 20,
		Post: func(_ context.Context, text string) error { return send(text) }})
}

func TestGoodMessagesArriveOnceAndInOrderAmongFaults(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		kinds := rapid.SliceOfN(rapid.SampledFrom([]string{"ok", "ok", "ok", "long", "BAD", "blank"}), 1, 60).Draw(rt, "kinds")
		outages := rapid.SliceOfN(rapid.Bool(), 0, 20).Draw(rt, "outages")
		var texts []string
		var want, got strings.Builder
		var rejected int64
		for i, kind := range kinds {
			text := fmt.Sprint(kind, i, ";")
			switch kind {
			case "long":
				text = strings.Repeat(text, 30)
			case "blank":
				text = " "
			}
			if texts = append(texts, text); kind == "BAD" || kind == "blank" {
				rejected++
			} else {
				want.WriteString(text)
			}
		}
		var stats flush.Stats
		synctest.Test(t, func(t *testing.T) {
			calls := 0
			q, _ := sinktest.Queue(t, newSink(func(text string) error {
				if calls++; calls < len(outages) && outages[calls] {
					return errors.New("down")
				}
				if strings.Contains(text, "BAD") {
					return BadText(errors.New("refused"))
				}
				got.WriteString(strings.ReplaceAll(text, "\n", ""))
				return nil
			}), flush.QueueOptions{})
			sinktest.Send(t, q, texts...)
			sinktest.Drain(t, q)
			stats = q.Stats()
		})
		if got.String() != want.String() || stats.Rejected != rejected || stats.Delivered != int64(len(texts))-rejected {
			rt.Fatalf("got %q with %+v, want %q and %d rejected", &got, stats, &want, rejected)
		}
	})
}

func TestAWaitThatDoesNotFitGoesToTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		sink := newSink(func(string) error { calls++; return Throttled(errors.New("busy"), time.Minute) })
		_, err := sink.Deliver(t.Context(), sinktest.Items("from one queue"))
		expect.Error(t, err, "busy")

		time.Sleep(10 * time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		_, err = sink.Deliver(ctx, sinktest.Items("from another"))
		sinktest.WantMark(t, err, sinktest.After(50*time.Second))
		if calls != 1 {
			t.Errorf("%d calls, although the service asked for a pause", calls)
		}
	})
}

func TestCancellationEndsEveryWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := newSink(func(string) error { return Throttled(errors.New("busy"), time.Hour) })
		ctx, cancel := context.WithCancel(t.Context())
		errs := make(chan error, 3)
		for range cap(errs) {
			go func() {
				_, err := sink.Deliver(ctx, sinktest.Items("text"))
				errs <- err
			}()
		}
		<-errs
		synctest.Wait() // one waits for the pace, and one for its turn
		cancel()
		for range 2 {
			if err := <-errs; !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestADigestSetsApartMessagesOfSeveralLines(t *testing.T) {
	var got []string
	n, err := newSink(func(text string) error { got = append(got, text); return nil }).
		Deliver(t.Context(), sinktest.Items("a", "b", "c1\nc2", "d"))
	if want := []string{"a\nb\n\nc1\nc2\n\nd"}; n != 4 || err != nil || !slices.Equal(got, want) {
		t.Errorf("got %d, %v, %q", n, err, got)
	}
}

func TestAFailureBlamesAMessageOnlyWhenItWasSentAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var last string
		sink := newSink(func(text string) error {
			if last = text; strings.Contains(text, "BAD") {
				return fault.Mark(errors.New("500"), fault.Failure)
			}
			return nil
		})
		batch := sinktest.Items("a", "b", "c", "d", "e", "BAD", "f", "g")
		for range 10 {
			n, err := sink.Deliver(t.Context(), batch)
			if batch = batch[n:]; fault.Of(err) == fault.Failure {
				if last != "BAD" || batch[0].Value != "BAD" {
					t.Errorf("%q is blamed for the call %q", batch[0].Value, last)
				}
				return
			}
		}
		t.Error("ten attempts did not find the message")
	})
}

func TestARefusedMessageThatIsKeptResumesAfterItsLastPart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls, got := 0, ""
		sink := newSink(func(text string) error {
			if calls++; calls == 2 {
				return fault.Mark(errors.New("400"), fault.Refusal)
			}
			got += text
			return nil
		})
		batch := sinktest.Items(strings.Repeat("long ", 30))
		_, first := sink.Deliver(t.Context(), batch)
		n, second := sink.Deliver(t.Context(), batch)
		if fault.Of(first) != fault.Refusal || n != 1 || second != nil || got != batch[0].Value {
			t.Errorf("got %v, then %d, %v and the text %q", first, n, second, got)
		}
	})
}

func TestAShortOutageCostsOnePostMore(t *testing.T) {
	for failures := 1; failures < 10; failures++ {
		synctest.Test(t, func(t *testing.T) {
			calls := 0
			sink := newSink(func(string) error {
				if calls++; calls <= failures {
					return fault.Mark(errors.New("502"), fault.Failure)
				}
				return nil
			})
			for batch := sinktest.Items(strings.Split("abcdefghijklmnopqrstuvwxyz", "")...); len(batch) > 0; {
				n, _ := sink.Deliver(t.Context(), batch)
				batch = batch[n:]
			}
			expect.Equal(t, "posts", calls-failures, 2)
		})
	}
}

func TestTheMemoryKeepsTheLatestAndIsBounded(t *testing.T) {
	var m memory
	items := sinktest.Items(sinktest.Numbered(3*remembered + 1)...)
	for _, item := range items {
		m.remember(item, progress{parts: 1})
	}
	kept := items[len(items)-remembered]
	expect.Equal(t, "the oldest", m.recall(items[0]), progress{})
	expect.Equal(t, "one of the latest", m.recall(kept), progress{parts: 1})
	m.forget(kept)
	expect.Equal(t, "a forgotten one", m.recall(kept), progress{})
}
