package interop_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/serve"
)

// service is a call of serve.Run, with a ceiling that is out of a busy machine's reach.
type service struct {
	signal context.CancelFunc
	done   chan struct{}
	err    error
}

func startService(t *testing.T, delay time.Duration, parts ...serve.Runnable) *service {
	ctx, signal := context.WithCancel(context.Background())
	s := &service{signal: signal, done: make(chan struct{})}
	go func() {
		defer close(s.done)
		s.err = serve.Run(ctx, serve.Options{GracePeriod: time.Minute, DrainDelay: &delay, Logger: new(logtest.Log).Logger()}, parts...)
	}()
	t.Cleanup(func() { signal(); <-s.done })
	return s
}

func (s *service) wait() error {
	<-s.done
	return s.err
}

func listen() net.Listener { return expect.Must(net.Listen("tcp", "127.0.0.1:0")) }

// post returns the status and the body, or the error's text. It uses a new connection.
func post(l net.Listener, path string) string {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Post("http://"+l.Addr().String()+path, "text/plain", nil)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err.Error()
	}
	return strings.TrimSpace(resp.Status + " " + string(body))
}

// awaitClosed returns when the drain delay is over.
func awaitClosed(t *testing.T, l net.Listener) {
	expect.Eventually(t, "the listener's close", func() bool {
		c, err := net.Dial("tcp", l.Addr().String())
		if err == nil {
			c.Close()
		}
		return err != nil
	})
}

// healthy is a gRPC service whose one call succeeds.
type healthy struct {
	health.UnimplementedHealthServer
}

func (healthy) Check(context.Context, *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	return &health.HealthCheckResponse{}, nil
}

func newGRPCServer() *grpc.Server {
	server := grpc.NewServer()
	health.RegisterHealthServer(server, healthy{})
	return server
}

func newGRPCClient(t *testing.T, l net.Listener) (call func(context.Context) error) {
	conn := expect.Must(grpc.NewClient(l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { conn.Close() })
	return func(ctx context.Context) error {
		_, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{})
		return err
	}
}
