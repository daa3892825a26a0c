package dirstore_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
)

// One queue parks what its sink cannot take, and the next of that name, usually
// in another process, delivers it.
func Example() {
	dir, err := os.MkdirTemp("", "parked")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)

	open := func(sink flush.SinkFunc[string]) *flush.Queue[string] {
		store, err := dirstore.New(dir)
		if err != nil {
			log.Panic(err)
		}
		alerts, err := flush.NewQueue("shop/alerts", sink, flush.QueueOptions{Store: store})
		if err != nil {
			log.Panic(err)
		}
		return alerts
	}

	first := open(func(context.Context, []flush.Item[string]) (int, error) {
		return 0, flush.RetryAfter(errors.New("too many requests"), time.Hour)
	})
	_ = first.Send("the disk is full")
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	err = first.OnShutdown(ctx) // the hour does not fit, so it parks at once
	fmt.Println("parked:", first.Stats().Parked, "error:", err)

	got := make(chan string, 1)
	next := open(func(_ context.Context, batch []flush.Item[string]) (int, error) {
		got <- batch[0].Value
		return 1, nil
	})
	fmt.Println("delivered:", <-got)
	_ = next.OnShutdown(ctx)
	// Output:
	// parked: 1 error: <nil>
	// delivered: the disk is full
}

func ExampleNew() {
	store, err := dirstore.New("/var/lib/shop")
	if err != nil {
		log.Fatal(err)
	}
	_ = flush.QueueOptions{Store: store} // give it to flush.NewQueue
}
