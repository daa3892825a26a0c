// Command queue is the service of command serve, with a queue that has an HTTP
// sink and a folder as its store.
package main

import (
	"errors"
	"log"
	"log/slog"
	"net/http"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/httpsink"
	"github.com/lastcall-k8s/lastcall/serve"
)

func main() { log.Print(run()) }

func run() error {
	sink, sinkErr := httpsink.New[string](httpsink.Options{URL: "http://localhost:8081"})
	store, err := dirstore.New("parked")
	if err := errors.Join(sinkErr, err); err != nil {
		return err
	}
	orders, err := flush.NewQueue("orders", sink, flush.QueueOptions{Store: store})
	if err != nil {
		return err
	}
	server := &http.Server{Addr: "localhost:8080", Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		slog.Info("Order placed", "path", r.URL.Path, "error", orders.Send(r.URL.Path))
	})}
	return serve.Run(serve.Signal(), serve.Options{}, serve.HTTP("orders", server, nil), orders)
}
