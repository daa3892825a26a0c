package serve_test

import (
	"log"
	"net"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	grpchealth "google.golang.org/grpc/health"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lastcall-k8s/lastcall/serve"
)

// An HTTP gateway whose last requests still reach the gRPC server behind it.
func ExampleBackend() {
	listener, err := net.Listen("tcp", "127.0.0.1:9090")
	if err != nil {
		log.Fatal(err)
	}
	rpc := grpc.NewServer()
	health.RegisterHealthServer(rpc, grpchealth.NewServer())

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, r *http.Request) {
		if _, err := health.NewHealthClient(conn).Check(r.Context(), &health.HealthCheckRequest{}); err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
		}
	})
	gateway := &http.Server{Addr: ":8080", Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	err = serve.Run(serve.Signal(), serve.Options{},
		serve.HTTP("gateway", gateway, nil),
		serve.Backend(serve.GRPC("rpc", rpc, listener)),
	)
	if err != nil {
		log.Fatal(err)
	}
}
