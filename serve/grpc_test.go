package serve_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/serve"
)

// checker is a gRPC service with one call, which runs a function.
type checker struct {
	health.UnimplementedHealthServer
	run func(context.Context) error
}

func (c checker) Check(ctx context.Context, _ *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	return &health.HealthCheckResponse{}, c.run(ctx)
}

func grpcServer(l net.Listener, run func(context.Context) error) *serve.Server {
	server := grpc.NewServer()
	health.RegisterHealthServer(server, checker{run: run})
	return serve.GRPC("rpc", server, l)
}

func grpcClient(tb testing.TB, target string, opts ...grpc.DialOption) (call func() error) {
	conn := expect.Must(grpc.NewClient(target, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...))
	tb.Cleanup(func() { conn.Close() })
	return func() error {
		_, err := health.NewHealthClient(conn).Check(context.Background(), &health.HealthCheckRequest{})
		return err
	}
}

// grpcInMemory runs a real gRPC server with a drain delay of 2 s.
func grpcInMemory(t *testing.T, run func(context.Context) error) (_ *service, call func() error) {
	l := memnet.Listen()
	dial := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.DialContext(ctx, "", "") })
	return startService(t, serve.Options{DrainDelay: new(2 * time.Second)}, grpcServer(l, run)), grpcClient(t, "passthrough:///memory", dial)
}

func TestGRPCServesThroughTheDelayAndFinishesItsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, call := grpcInMemory(t, func(ctx context.Context) error { return sleep.For(ctx, 3*time.Second) })
		during, after := make(chan error, 1), make(chan error, 1)
		time.AfterFunc(1900*time.Millisecond, func() { during <- call() })
		time.AfterFunc(2100*time.Millisecond, func() { after <- call() })
		took, err := s.stop()
		expect.NoError(t, errors.Join(err, <-during))
		expect.Error(t, <-after, "Unavailable")
		expect.Equal(t, "took", took.Truncate(time.Millisecond), 4900*time.Millisecond)
	})
}

func TestGRPCIsCutAndNamedAtTheCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, call := grpcInMemory(t, func(ctx context.Context) error { <-ctx.Done(); return nil })
		result := make(chan error, 1)
		go func() { result <- call() }()
		took, err := s.stop()
		expect.Error(t, err, `server "rpc" did not finish within 9s`, "gRPC calls or streams were cut")
		expect.Error(t, <-result, "Unavailable")
		expect.Equal(t, "took", took.Truncate(time.Millisecond), 9*time.Second)
	})
}

func TestAGRPCCallSeesTheSignalAndItsGoroutineIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, call := grpcInMemory(t, func(ctx context.Context) error {
			<-serve.Stopping(ctx)
			flush.Go(ctx, "goodbye", func(ctx context.Context) error { return sleep.For(ctx, 5*time.Second) })
			return nil
		})
		result := make(chan error, 1)
		go func() { result <- call() }()
		took, err := s.stop()
		expect.NoError(t, errors.Join(err, <-result))
		expect.Equal(t, "took", took.Truncate(time.Millisecond), 5*time.Second)
		synctest.Wait()
		expect.Equal(t, "Stopping, once no gRPC server runs", serve.Stopping(t.Context()), nil)
	})
}

func TestGRPCStopsCleanlyRightAfterItsStart(t *testing.T) {
	for range 50 {
		ctx, signal := context.WithCancel(t.Context())
		signal()
		s := serve.Options{Logger: new(logtest.Log).Logger()}
		expect.NoError(t, serve.Run(ctx, s, grpcServer(memnet.Listen(), deaf)))
	}
}

// stopOneOfTwo stops one of a client's two backends under load, and counts the calls.
func stopOneOfTwo(tb testing.TB) (calls, failed int64) {
	var served [2]atomic.Int64
	var stop [2]func() error
	var addresses []resolver.Address
	for i := range served {
		l := expect.Must(net.Listen("tcp", "127.0.0.1:0"))
		addresses = append(addresses, resolver.Address{Addr: l.Addr().String()})
		server := grpcServer(l, func(context.Context) error { served[i].Add(1); return nil })
		ctx, signal := context.WithCancel(tb.Context())
		opts := serve.Options{
			GracePeriod: time.Minute, DrainDelay: new(50 * time.Millisecond), Logger: new(logtest.Log).Logger(),
		}
		done := make(chan error, 1)
		go func() { done <- serve.Run(ctx, opts, server) }()
		stop[i] = func() error { signal(); return <-done }
	}
	backends := manual.NewBuilderWithScheme("backends")
	backends.InitialState(resolver.State{Addresses: addresses})
	call := grpcClient(tb, "backends:///", grpc.WithResolvers(backends),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"round_robin":{}}]}`))

	var failures atomic.Int64
	var clients sync.WaitGroup
	load, endLoad := context.WithCancel(tb.Context())
	for range 8 {
		clients.Go(func() {
			for load.Err() == nil {
				if call() != nil {
					failures.Add(1)
				}
			}
		})
	}
	expect.Eventually(tb, "calls on both backends", func() bool { return min(served[0].Load(), served[1].Load()) > 50 })
	expect.NoError(tb, stop[0]())
	atStop := served[1].Load()
	expect.Eventually(tb, "further calls", func() bool { return served[1].Load() > atStop+50 })
	endLoad()
	clients.Wait()
	expect.NoError(tb, stop[1]())
	return served[0].Load() + served[1].Load(), failures.Load()
}

func TestNoGRPCCallFailsAcrossAStop(t *testing.T) {
	if calls, failed := stopOneOfTwo(t); failed > 0 {
		t.Errorf("%d calls failed, and %d were served", failed, calls)
	}
}

func BenchmarkGRPCStop(b *testing.B) {
	var calls, failed int64
	for b.Loop() {
		c, f := stopOneOfTwo(b)
		calls, failed = calls+c, failed+f
	}
	b.ReportMetric(float64(calls), "calls")
	b.ReportMetric(float64(failed), "failed-calls")
}

func TestABareGoroutineOfAGRPCCallIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent atomic.Bool
		s, call := grpcInMemory(t, func(context.Context) error {
			go func() { time.Sleep(5 * time.Second); sent.Store(true) }()
			return nil
		})
		expect.NoError(t, call())
		_, err := s.stop()
		expect.NoError(t, err)
		expect.Equal(t, "sent", sent.Load(), true)
	})
}
