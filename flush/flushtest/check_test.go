package flushtest

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
)

func hook(f flush.ShutdownFunc) func(*testing.T) flush.AppShutdown {
	return func(*testing.T) flush.AppShutdown { return f }
}

// backlog returns a queue of messages that take a second each.
func backlog(n int, failure error) func(*testing.T) flush.AppShutdown {
	return func(t *testing.T) flush.AppShutdown {
		sink := &Sink[int]{}
		sink.SetDelay(time.Second)
		sink.SetError(failure)
		q, err := flush.NewQueue("alerts", sink, flush.QueueOptions{})
		if err != nil {
			t.Fatal(err)
		}
		for i := range n {
			if err := q.Send(i); err != nil {
				t.Fatal(err)
			}
		}
		return q
	}
}

func TestCheckTellsGoodStateFromBad(t *testing.T) {
	for name, c := range map[string]struct {
		state func(*testing.T) flush.AppShutdown
		want  string
	}{
		"quick":         {hook(func(context.Context) error { return nil }), ""},
		"fits":          {hook(func(ctx context.Context) error { return sleep.For(ctx, 8*time.Second) }), ""},
		"queue fits":    {backlog(8, nil), ""},
		"too slow":      {hook(func(ctx context.Context) error { return sleep.For(ctx, 9500*time.Millisecond) }), "ceiling"},
		"fails":         {hook(func(context.Context) error { return errors.New("disk full") }), "disk full"},
		"nil":           {hook(nil), "state is nil"},
		"deaf":          {hook(func(context.Context) error { time.Sleep(2 * time.Second); return nil }), "ignores its context"},
		"never returns": {hook(func(context.Context) error { select {} }), "blocked for ever"},
		"deaf at the end": {hook(func(ctx context.Context) error {
			if err := sleep.For(ctx, 4*time.Second); err != nil {
				return err
			}
			time.Sleep(2 * time.Second)
			return nil
		}), "ignores its context"},
		"backlog too long": {backlog(20, nil), "abandoned"},
		"rejected":         {backlog(2, flush.Permanent(errors.New("bad"))), "2 message(s) rejected"},
		"forgotten queue": {func(t *testing.T) flush.AppShutdown {
			backlog(2, errors.New("down"))(t)
			return flush.NoState{}
		}, `queue "alerts" is never flushed`},
	} {
		t.Run(name, func(t *testing.T) {
			err := check(t, 10*time.Second, c.state)
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestShutdownRefusesAGracePeriodOfZero(t *testing.T) {
	if err := Shutdown(0, flush.NoState{}); err == nil {
		t.Error("got nil")
	}
}
