package serve_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lastcall-k8s/lastcall/serve"
)

// Any server that has these two methods will do, such as one for HTTP/3. For an
// http.Server, HTTP does more.
func ExampleCustom() {
	var srv interface {
		ListenAndServe() error
		Shutdown(context.Context) error
	} = &http.Server{Addr: ":8080", ReadTimeout: 5 * time.Second}

	server := serve.Custom("api", srv.ListenAndServe, srv.Shutdown)
	if err := serve.Run(serve.Signal(), serve.Options{}, server); err != nil {
		log.Fatal(err)
	}
}

// A service whose image has SIGQUIT as its stop signal.
func ExampleRun_anotherSignal() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGQUIT, syscall.SIGTERM)
	defer stop()

	srv := &http.Server{Addr: ":8080", ReadHeaderTimeout: 10 * time.Second}
	if err := serve.Run(ctx, serve.Options{}, serve.HTTP("api", srv, nil)); err != nil {
		log.Print(err)
	}
}

// job is a function as a part.
type job func(context.Context) error

func (j job) Start(ctx context.Context) error { return j(ctx) }

// A Job ends Run when its work is done, and fails if the signal came first.
func ExampleRun_job() {
	importAll := func(ctx context.Context) error { fmt.Println("imported"); return ctx.Err() }

	ctx, finish := context.WithCancel(serve.Signal())
	var finished atomic.Bool
	err := serve.Run(ctx, serve.Options{}, job(func(ctx context.Context) error {
		if err := importAll(ctx); err != nil {
			return err
		}
		finished.Store(true)
		finish()
		return nil
	}))
	if err != nil || !finished.Load() {
		log.Fatalf("finished: %v, error: %v", finished.Load(), err)
	}
}
