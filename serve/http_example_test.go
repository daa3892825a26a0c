package serve_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/lastcall-k8s/lastcall/serve"
)

// A web service that finishes its requests when it is told to stop.
func ExampleHTTP() {
	mux := http.NewServeMux()
	mux.Handle("GET /readyz", serve.Readiness())
	mux.HandleFunc("POST /orders", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "thank you")
	})
	srv := &http.Server{Addr: ":8080", Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	if err := serve.Run(serve.Signal(), serve.Options{}, serve.HTTP("api", srv, nil)); err != nil {
		log.Fatal(err)
	}
}

// A stream that knows only its request's context ends at the signal.
func ExampleEndAtSignal() {
	events := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "data: hello\n\n")
		if http.NewResponseController(w).Flush() == nil {
			<-r.Context().Done()
		}
	})
	mux := http.NewServeMux()
	mux.Handle("GET /events", serve.EndAtSignal(events))

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	ctx, sigterm := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- serve.HTTP("api", &http.Server{Handler: mux}, listener).Start(ctx) }()

	resp, err := http.Get("http://" + listener.Addr().String() + "/events")
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	sigterm()
	stream, err := io.ReadAll(resp.Body)
	fmt.Printf("%q %v %v\n", stream, err, <-stopped)
	// Output: "data: hello\n\n" <nil> <nil>
}
