package flushtest_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
)

type App struct{ Alerts *flush.Queue[string] }

func (a *App) OnShutdown(ctx context.Context) error { return a.Alerts.OnShutdown(ctx) }

func newAppWithBacklog(t *testing.T, sink flush.Sink[string], messages int) *App {
	alerts, err := flush.NewQueue("shop-alerts", sink, flush.QueueOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for range messages {
		if err := alerts.Send("disk almost full"); err != nil {
			t.Fatal(err)
		}
	}
	return &App{alerts}
}

func TestCleanupFitsTenSeconds(t *testing.T) {
	flushtest.Check(t, 10*time.Second, func(t *testing.T) flush.AppShutdown {
		slow := &flushtest.Sink[string]{}
		slow.SetDelay(100 * time.Millisecond)
		return newAppWithBacklog(t, slow, 50)
	})
}

func ExampleShutdown() {
	sink := &flushtest.Sink[string]{}
	alerts, _ := flush.NewQueue("shop-alerts", sink, flush.QueueOptions{})
	_ = alerts.Send("disk almost full")

	err := flushtest.Shutdown(10*time.Second, &App{alerts})
	fmt.Println(sink.Values(), err)
	// Output: [disk almost full] <nil>
}
