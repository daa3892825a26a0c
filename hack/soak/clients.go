package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// multiplexedClients is how many HTTP/2 and how many gRPC clients there are. Each
// keeps one connection, and with several both Pods are likely to have some.
const multiplexedClients = 4

// A route says where a call went, as far as the client knows.
type route struct {
	connection string // the client's own address
	pod        string // empty if no answer came
}

// httpClient posts over TLS. It has no retries but those of net/http, which
// repeats a POST only if it is certain that the server has not acted on it.
type httpClient struct{ transport *http.Transport }

func newHTTPClient(config *tls.Config, http2 bool) httpClient {
	var protocols http.Protocols
	protocols.SetHTTP1(!http2)
	protocols.SetHTTP2(http2)
	return httpClient{&http.Transport{TLSClientConfig: config.Clone(), Protocols: &protocols, MaxIdleConnsPerHost: 16}}
}

func (c httpClient) post(ctx context.Context, ip, path, body string) (route, error) {
	var connection atomic.Value
	connection.Store("")
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) { connection.Store(info.Conn.LocalAddr().String()) },
	})
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+net.JoinHostPort(ip, httpPort)+path, strings.NewReader(body))
	if err != nil {
		return route{}, err
	}
	response, err := c.transport.RoundTrip(request)
	r := route{connection: connection.Load().(string)}
	if err != nil {
		return r, err
	}
	defer response.Body.Close()
	r.pod = response.Header.Get(podHeader)
	answer, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || r.pod == "") {
		err = fmt.Errorf("%s: %s", response.Status, answer)
	}
	return r, err
}

// grpcClient calls with retries off. gRPC still repeats a call that it is certain
// the server has not acted on.
type grpcClient struct{ conn *grpc.ClientConn }

func newGRPCClient() (grpcClient, error) {
	conn, err := grpc.NewClient("passthrough:///"+net.JoinHostPort(serviceIP, grpcPort),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry(), grpc.WithNoProxy())
	return grpcClient{conn}, err
}

func (c grpcClient) call(ctx context.Context) (r route, err error) {
	var header metadata.MD
	var server peer.Peer
	_, err = healthpb.NewHealthClient(c.conn).Check(ctx, &healthpb.HealthCheckRequest{}, grpc.Header(&header), grpc.Peer(&server))
	if server.LocalAddr != nil {
		r.connection = server.LocalAddr.String()
	}
	r.pod = strings.Join(header.Get(podHeader), "")
	return r, err
}

// backends remembers which Pod is behind each connection. The Service hides
// that, and a failed call brings no answer that would say.
type backends struct {
	mu   sync.Mutex
	pods map[string]string
}

// podOf notes the route's Pod if it has one, and returns the Pod that last
// answered on its connection.
func (b *backends) podOf(r route) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.pod != "" && r.connection != "" {
		b.pods[r.connection] = r.pod
	}
	return cmp.Or(r.pod, b.pods[r.connection], "unknown")
}
