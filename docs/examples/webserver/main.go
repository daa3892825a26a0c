// Command webserver is a plain web server, with no cluster, whose queued
// messages survive a restart.
package main

import (
	"context"
	"log"
	"log/slog"
	"net/http"
	"os"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/httpsink"
	"github.com/lastcall-k8s/lastcall/serve"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

type app struct{ orders *flush.Queue[string] }

func (a *app) OnShutdown(ctx context.Context) error { return a.orders.OnShutdown(ctx) }

func (a *app) createOrder(w http.ResponseWriter, r *http.Request) {
	if err := a.orders.Send(r.PathValue("item")); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

func main() {
	ctrllog.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))

	sink := must(httpsink.New[string](httpsink.Options{URL: os.Getenv("ORDERS_URL")}))
	orders := must(flush.NewQueue("shop-orders", sink, flush.QueueOptions{Store: must(dirstore.New("parked"))}))

	server := webhookserver.NewWithState(must(webhookserver.OptionsFromEnv()), &app{orders})
	server.HandleFunc("POST /orders/{item}", (*app).createOrder)
	server.WebhookMux().Handle("GET /readyz", server.ReadinessHandler())

	if err := server.Start(serve.Signal()); err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
