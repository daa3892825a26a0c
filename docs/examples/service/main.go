// Command service is a plain service with no Kubernetes in it: an HTTP server, a
// gRPC server, a consumer, a queue and a database pool. It loses nothing at SIGTERM.
//
// Build it with -tags nokube to leave controller-runtime out of the binary.
package main

import (
	"context"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/serve"
)

func main() {
	db := must(openPool(os.Getenv("DATABASE")))
	receipts := must(flush.NewQueue("shop-receipts", flush.SinkFunc[string](db.insertReceipt), flush.QueueOptions{}))
	shop := &shop{db: db, receipts: receipts}

	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders/{id}", shop.createOrder)
	mux.Handle("GET /readyz", serve.Readiness())
	web := &http.Server{Addr: os.Getenv("HTTP_ADDR"), Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	rpc := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(rpc, shop)

	err := serve.Run(serve.Signal(), serve.Options{},
		serve.HTTP("web", web, nil),
		serve.GRPC("rpc", rpc, must(net.Listen("tcp", os.Getenv("GRPC_ADDR")))),
		&consumer{shop, readLines(os.Stdin)},
		receipts,
		flush.NewRunnable("database", flush.AfterFlush(db)),
	)
	if err != nil {
		log.Fatal(err)
	}
}

type shop struct {
	grpc_health_v1.UnimplementedHealthServer
	db       *pool
	receipts *flush.Queue[string]
}

// fulfil stores an order, and queues its receipt.
func (s *shop) fulfil(ctx context.Context, id string) error {
	if err := s.db.insert(ctx, "order "+id); err != nil {
		return err
	}
	return s.receipts.Send(id)
}

// createOrder answers at once, and does the work afterwards.
func (s *shop) createOrder(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	flush.Go(r.Context(), "fulfil", func(ctx context.Context) error { return s.fulfil(ctx, id) })
	w.WriteHeader(http.StatusAccepted)
}

// Watch is a gRPC stream that would never end by itself.
func (s *shop) Watch(_ *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	if err := stream.Send(&grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING}); err != nil {
		return err
	}
	select {
	case <-serve.Stopping(stream.Context()):
		return stream.Send(&grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING})
	case <-stream.Context().Done():
		return stream.Context().Err()
	}
}

// consumer takes orders from a message broker.
type consumer struct {
	shop   *shop
	orders <-chan string
}

func (*consumer) Name() string { return "consumer" }

// Start takes no new order after the signal, and finishes the one that it has.
func (c *consumer) Start(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case id := <-c.orders:
			log.Println("took order", id)
			if err := c.shop.fulfil(context.WithoutCancel(ctx), id); err != nil {
				return err
			}
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
