package serve_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/serve"
)

// greeting is what an HTTP/2 client says first, with an empty SETTINGS frame.
const greeting = http2.ClientPreface + "\x00\x00\x00\x04\x00\x00\x00\x00\x00"

// sayAndStall connects, writes text, and from then on only reads.
func sayAndStall(t *testing.T, l *memnet.Listener, text string) {
	c := expect.Must(l.DialContext(t.Context(), "", ""))
	t.Cleanup(func() { c.Close() })
	if text != "" {
		expect.Must(io.WriteString(c, text))
	}
	go func() { _, _ = io.Copy(io.Discard, c) }()
	synctest.Wait()
}

func dialTo(l *memnet.Listener) grpc.DialOption {
	return grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.DialContext(ctx, "", "") })
}

func TestAStalledHandshakeBreaksNoGRPCCall(t *testing.T) {
	for name, text := range map[string]string{"nothing": "", "one byte": "P", "half a greeting": http2.ClientPreface} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := memnet.Listen()
				s := startService(t, serve.Options{}, grpcServer(l, func(ctx context.Context) error { return sleep.For(ctx, 2*time.Second) }))
				for range 20 { // Their labels are used again.
					expect.Must(l.DialContext(t.Context(), "", "")).Close()
					synctest.Wait()
				}
				results := make(chan error, 32)
				for range cap(results) {
					call := grpcClient(t, "passthrough:///memory", dialTo(l))
					go func() { results <- call() }()
				}
				sayAndStall(t, l, text)
				took, err := s.stop()
				expect.NoError(t, err)
				expect.Equal(t, "took", took.Truncate(time.Millisecond), 2*time.Second)
				for range cap(results) {
					expect.NoError(t, <-results)
				}
			})
		})
	}
}

// Python's idle client answers a PING only every 5 s.
func TestAGRPCClientThatAnswersNoPing(t *testing.T) {
	for name, tc := range map[string]struct{ delay, least, most time.Duration }{
		"gets gRPC's time where there is that much": {0, 5 * time.Second, 6 * time.Second},
		"is no loss where there is not":             {4500 * time.Millisecond, 6 * time.Second, 9 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := memnet.Listen()
				s := startService(t, serve.Options{DrainDelay: &tc.delay}, grpcServer(l, deaf))
				sayAndStall(t, l, greeting)
				took, err := s.stop()
				expect.NoError(t, err)
				if took = took.Truncate(time.Millisecond); took < tc.least || took > tc.most {
					t.Errorf("took %v, want %v to %v", took, tc.least, tc.most)
				}
			})
		})
	}
}

func TestAQuietGRPCCallIsNotTakenForAStall(t *testing.T) {
	work := func(ctx context.Context) error { return sleep.For(ctx, 8900*time.Millisecond) }
	var nested func(context.Context, int) error
	nested = func(ctx context.Context, depth int) error {
		if depth == 0 {
			return work(ctx)
		}
		return nested(ctx, depth-1)
	}
	for name, handler := range map[string]func(context.Context) error{
		"plain":             work,
		"with a deep stack": func(ctx context.Context) error { return nested(ctx, 500) },
		"with labels of its own": func(ctx context.Context) (err error) {
			pprof.Do(ctx, pprof.Labels("tenant", "a"), func(ctx context.Context) { err = work(ctx) })
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := memnet.Listen()
				s := startService(t, serve.Options{}, grpcServer(l, handler))
				call, result := grpcClient(t, "passthrough:///memory", dialTo(l)), make(chan error, 1)
				go func() { result <- call() }()
				synctest.Wait()
				_, err := s.stop()
				expect.NoError(t, err)
				expect.NoError(t, <-result)
			})
		})
	}
}

// peeking passes on the connections that gRPC gives to its credentials.
type peeking struct {
	credentials.TransportCredentials
	conns chan net.Conn
}

func (p peeking) ServerHandshake(c net.Conn) (net.Conn, credentials.AuthInfo, error) {
	p.conns <- c
	return p.TransportCredentials.ServerHandshake(c)
}

func TestGRPCGetsTheListenersOwnConnections(t *testing.T) {
	l := expect.Must(net.Listen("tcp", "127.0.0.1:0"))
	creds := peeking{insecure.NewCredentials(), make(chan net.Conn, 1)}
	ctx, signal := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	opts := serve.Options{GracePeriod: time.Minute, Logger: new(logtest.Log).Logger()}
	go func() { stopped <- serve.Run(ctx, opts, serve.GRPC("rpc", grpc.NewServer(grpc.Creds(creds)), l)) }()

	defer expect.Must(net.Dial("tcp", l.Addr().String())).Close() // It stays silent.
	_, own := (<-creds.conns).(*net.TCPConn)
	expect.Equal(t, "it is a *net.TCPConn", own, true)
	signal()
	expect.NoError(t, <-stopped)
}

func TestABlockedLoggerDoesNotKeepAStalledClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		blocked := funcr.New(func(_, line string) {
			if strings.Contains(line, "Closed a connection") {
				<-t.Context().Done()
			}
		}, funcr.Options{})
		web, rpc := memnet.Listen(), memnet.Listen()
		ctx, signal := context.WithCancel(t.Context())
		stopped := make(chan error, 1)
		go func() {
			stopped <- serve.Run(ctx, serve.Options{Logger: blocked}, serve.HTTP("web", &http.Server{}, web), grpcServer(rpc, deaf))
		}()
		sayAndStall(t, web, "P")
		sayAndStall(t, rpc, "P")
		signal()
		expect.NoError(t, <-stopped)
	})
}
