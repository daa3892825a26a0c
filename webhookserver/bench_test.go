package webhookserver_test

import (
	"context"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

var againstStock = webtest.Comparison{
	Ours: side(func(port int, certDir string) webhook.Server {
		return webhookserver.New(webhookserver.Options{Host: "127.0.0.1", Port: port, CertDir: certDir})
	}),
	Peer: side(func(port int, certDir string) webhook.Server {
		return webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: port, CertDir: certDir})
	}),
	PeerName: "stock",
}

func side(build func(port int, certDir string) webhook.Server) webtest.Side {
	return func(b *testing.B, p webtest.Protocol, path string, handler http.Handler) *webtest.Rig {
		dir := b.TempDir()
		webtest.WriteKeyPair(b, dir, "tls", "bench")
		r := webtest.OnLoopback(b, p)
		r.Listener.Close() // The stock server takes only a port.
		server := build(r.Listener.Addr().(*net.TCPAddr).Port, dir)
		server.Register(path, handler)
		for r.Run(server.Start); server.StartedChecker()(nil) != nil; time.Sleep(time.Millisecond) {
			if !r.Running() {
				b.Fatal(r.Err)
			}
		}
		return r
	}
}

func BenchmarkBrokenPosts(b *testing.B) { againstStock.BrokenPosts(b, webtest.HTTP1TLS) }

func BenchmarkOpenConnections(b *testing.B) { againstStock.OpenConnections(b, webtest.HTTP1TLS) }

func BenchmarkExit(b *testing.B) {
	for _, p := range webtest.TLSOnly {
		b.Run(p.Name, func(b *testing.B) { againstStock.Exit(b, p) })
	}
}

const review = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"1",
"kind":{"version":"v1","kind":"Pod"},"resource":{"version":"v1","resource":"pods"},"operation":"CREATE",
"object":{"apiVersion":"v1","kind":"Pod","metadata":{"name":"web"},"spec":{"containers":[{"name":"web","image":"web"}]}}}}`

func BenchmarkAdmission(b *testing.B) { withAdmissions(b, againstStock.Throughput) }

func BenchmarkAdmissionInstructions(b *testing.B) { withAdmissions(b, againstStock.Instructions) }

func withAdmissions(b *testing.B, measure webtest.Measure) {
	allow := &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Allowed("")
	})}
	for _, p := range webtest.TLSOnly {
		b.Run(p.Name, func(b *testing.B) {
			measure(b, p, "/validate", allow, func(c webtest.Client) {
				req, _ := http.NewRequest(http.MethodPost, c.URL("/validate"), strings.NewReader(review))
				req.Header.Set("Content-Type", "application/json")
				if a := c.Do(req).Answer(); !strings.Contains(a.Body, `"allowed":true`) {
					b.Errorf("got %+v", a)
				}
			})
		})
	}
}
