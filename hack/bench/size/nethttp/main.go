// Command nethttp is the yardstick for program size: a service that stops
// gracefully with the standard library alone.
package main

import (
	"context"
	"log"
	"log/slog"
	"net/http"
	"os/signal"
	"syscall"
)

func main() {
	server := &http.Server{Addr: "localhost:8080", Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		slog.Info("Order placed", "path", r.URL.Path)
	})}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	result := make(chan error, 1)
	go func() { result <- server.ListenAndServe() }()
	select {
	case err := <-result:
		log.Print(err)
	case <-ctx.Done():
		log.Print(server.Shutdown(context.Background()))
	}
}
