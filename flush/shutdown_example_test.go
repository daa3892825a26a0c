package flush_test

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/serve"
)

// leaderboard is state that requests change.
type leaderboard struct{}

func (*leaderboard) OnShutdown(context.Context) error {
	fmt.Println("saving the scores")
	return nil
}

type database struct{}

func (*database) OnShutdown(context.Context) error {
	fmt.Println("closing the pool")
	return nil
}

func ExampleAfterFlush() {
	signal, sendSignal := context.WithCancel(context.Background()) // A program uses serve.Signal().
	sendSignal()
	options := serve.Options{Logger: logr.FromSlogHandler(slog.DiscardHandler)}

	err := serve.Run(signal, options,
		flush.NewRunnable("scores", flush.AfterDrain(&leaderboard{})),
		flush.NewRunnable("pool", flush.AfterFlush(&database{})),
	)
	fmt.Println(err)
	// Output:
	// saving the scores
	// closing the pool
	// <nil>
}

// importer starts work that must not be cut off when the importer stops.
type importer struct{ stop context.CancelFunc }

func (i importer) Start(ctx context.Context) error {
	flush.Go(ctx, "notify", func(ctx context.Context) error {
		<-serve.Stopping(ctx)
		fmt.Println("still running after the signal:", ctx.Err() == nil)
		return nil
	})
	i.stop()
	return nil
}

func ExampleGo() {
	signal, sendSignal := context.WithCancel(context.Background())
	options := serve.Options{Logger: logr.FromSlogHandler(slog.DiscardHandler)}
	fmt.Println(serve.Run(signal, options, importer{sendSignal}))
	// Output:
	// still running after the signal: true
	// <nil>
}
