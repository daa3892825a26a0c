// Command serve is the service of command nethttp, on package serve.
package main

import (
	"log"
	"log/slog"
	"net/http"

	"github.com/lastcall-k8s/lastcall/serve"
)

func main() {
	server := &http.Server{Addr: "localhost:8080", Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		slog.Info("Order placed", "path", r.URL.Path)
	})}
	log.Print(serve.Run(serve.Signal(), serve.Options{}, serve.HTTP("orders", server, nil)))
}
