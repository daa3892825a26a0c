package webhookserver_test

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/internal/window"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

func TestMain(m *testing.M) {
	logf.SetLogger(logr.Discard())
	for _, name := range []string{"KUBERNETES_SERVICE_HOST", window.GracePeriodVar, window.DrainDelayVar} {
		os.Unsetenv(name)
	}
	goleak.VerifyTestMain(m)
}

const (
	ceiling = 9 * time.Second      // of the default grace period
	prompt  = 5 * time.Millisecond // how long after the last request Start may return
	forever = time.Hour
)

// protocol is one of the four ways to reach the server.
type protocol struct {
	name       string
	tls, http2 bool
}

var (
	http1Plain = protocol{"http1", false, false}
	http1TLS   = protocol{"http1-tls", true, false}
	http2Plain = protocol{"http2", false, true}
	http2TLS   = protocol{"http2-tls", true, true}

	allProtocols = []protocol{http1Plain, http1TLS, http2Plain, http2TLS}
	http1Only    = allProtocols[:2]
	http2Only    = allProtocols[2:]
)

type dialFunc func(ctx context.Context, network, addr string) (net.Conn, error)

func (p protocol) clientTLS() *tls.Config {
	cfg := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"http/1.1"}}
	if p.http2 {
		cfg.NextProtos = []string{"h2"}
	}
	return cfg
}

func (p protocol) transport(dial dialFunc) *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP1(!p.http2)
	protocols.SetHTTP2(p.http2 && p.tls)
	protocols.SetUnencryptedHTTP2(p.http2 && !p.tls)
	return &http.Transport{DialContext: dial, Protocols: &protocols, TLSClientConfig: p.clientTLS()}
}

func (p protocol) url(path string) string {
	if p.tls {
		return "https://server" + path
	}
	return "http://server" + path
}

// rig is a server with a way to reach it, to signal it and to see it end.
type rig struct {
	*webhookserver.Server[flush.AppShutdown]
	protocol
	t    testing.TB
	opts webhookserver.Options
	dial dialFunc
	log  logtest.Log

	cancel            context.CancelFunc
	signalled, exited time.Time
	done              chan struct{}
	err               error
}

// inMemory runs test for each protocol on a fake clock.
func inMemory(t *testing.T, protocols []protocol, test func(*testing.T, *rig)) {
	for _, p := range protocols {
		t.Run(p.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, memoryRig(t, p)) })
		})
	}
}

// onLoopback runs test for each protocol on real sockets.
func onLoopback(t *testing.T, protocols []protocol, test func(*testing.T, *rig)) {
	t.Setenv(window.GracePeriodVar, "60") // out of a busy machine's reach
	for _, p := range protocols {
		t.Run(p.name, func(t *testing.T) {
			listener, dial := loopback(t)
			test(t, newRig(t, p, listener, dial))
		})
	}
}

func loopback(t testing.TB) (net.Listener, dialFunc) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener, dialTo(listener.Addr().String())
}

func dialTo(addr string) dialFunc {
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	}
}

func memoryRig(t testing.TB, p protocol) *rig {
	listener := memnet.Listen()
	return newRig(t, p, listener, listener.DialContext)
}

func newRig(t testing.TB, p protocol, listener net.Listener, dial dialFunc) *rig {
	r := &rig{protocol: p, t: t, dial: dial, done: make(chan struct{})}
	r.opts = webhookserver.Options{Name: "web", PlainHTTP: !p.tls, Listener: listener, Logger: r.log.Logger()}
	if p.tls {
		r.opts.CertDir = t.TempDir()
		writeKeyPair(t, r.opts.CertDir, "tls", "first")
	}
	return r
}

// build makes the server. Its /sleep?for=1s answers "slept" unless it is cancelled.
func (r *rig) build(state flush.AppShutdown) *rig {
	r.Server = webhookserver.NewWithState(r.opts, state)
	r.handle("/sleep", func(w http.ResponseWriter, req *http.Request) {
		if d, _ := time.ParseDuration(req.URL.Query().Get("for")); sleep.For(req.Context(), d) == nil {
			fmt.Fprint(w, "slept")
		}
	})
	return r
}

func (r *rig) handle(pattern string, handler http.HandlerFunc) {
	if r.Server == nil {
		r.build(flush.NoState{})
	}
	r.WebhookMux().Handle(pattern, handler)
}

func (r *rig) start() *rig {
	ctx, cancel := context.WithCancel(context.Background())
	return r.startWith(ctx, cancel)
}

func (r *rig) startWith(ctx context.Context, cancel context.CancelFunc) *rig {
	if r.Server == nil {
		r.build(flush.NoState{})
	}
	r.cancel = cancel
	go func() {
		defer close(r.done)
		r.err = r.Start(ctx)
		r.exited = time.Now()
	}()
	r.t.Cleanup(func() {
		cancel()
		<-r.done
	})
	return r
}

func (r *rig) signal() {
	r.signalled = time.Now()
	r.cancel()
}

func (r *rig) wait() error {
	<-r.done
	return r.err
}

// wantExit checks that Start returns nil promptly after a time from the signal.
func (r *rig) wantExit(after time.Duration) {
	r.t.Helper()
	expect.NoError(r.t, r.wait())
	r.wantTook(after, after+prompt)
}

func (r *rig) wantTook(least, most time.Duration) {
	r.t.Helper()
	if took := r.exited.Sub(r.signalled); took < least || took > most {
		r.t.Errorf("Start returned %v after the signal, want %v to %v", took, least, most)
	}
}

// client has connections of its own, and never sends a request twice.
type client struct {
	protocol
	*http.Transport
}

func (r *rig) client() client {
	c := client{r.protocol, r.transport(r.dial)}
	r.t.Cleanup(c.CloseIdleConnections)
	return c
}

type answer struct {
	status int
	body   string
	close  bool
	err    error
}

func (c client) open(path string) (*http.Response, error) {
	req, err := http.NewRequest(http.MethodPost, c.url(path), struct{ io.Reader }{strings.NewReader("order")})
	if err != nil {
		return nil, err
	}
	req.ContentLength = int64(len("order"))
	return c.RoundTrip(req)
}

func (c client) post(path string) answer { return answerOf(c.open(path)) }

func (c client) postLater(path string) <-chan answer {
	later := make(chan answer, 1)
	go func() { later <- c.post(path) }()
	return later
}

func answerOf(resp *http.Response, err error) answer {
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, string(body), resp.Close, err}
}

func (a answer) want(t testing.TB, status int, body string) answer {
	t.Helper()
	if a.err != nil || a.status != status || a.body != body {
		t.Errorf("got %d %.80q (%d bytes), error %v; want %d %.80q", a.status, a.body, len(a.body), a.err, status, body)
	}
	return a
}

// wire is a connection that a test writes by hand.
type wire struct {
	net.Conn
	t  testing.TB
	in *bufio.Reader
}

// connect returns a connection that has said nothing, not even to TLS.
func (r *rig) connect() net.Conn {
	c, err := r.dial(context.Background(), "", "")
	expect.NoError(r.t, err)
	r.t.Cleanup(func() { c.Close() })
	return c
}

func (r *rig) wire() *wire { return r.wireOn(r.connect()) }

func (r *rig) wireOn(c net.Conn) *wire {
	if r.tls {
		secure := tls.Client(c, r.clientTLS())
		expect.NoError(r.t, secure.Handshake())
		c = secure
	}
	return &wire{c, r.t, bufio.NewReader(c)}
}

const (
	requestStart = "POST /sleep HTTP/1.1\r\nHost: ser"
	requestEnd   = "ver\r\nContent-Length: 5\r\n\r\norder"
)

func (w *wire) send(text string) *wire {
	w.t.Helper()
	_, err := io.WriteString(w, text)
	expect.NoError(w.t, err)
	return w
}

func (w *wire) answer() answer { return answerOf(http.ReadResponse(w.in, nil)) }

// awaitClose reads to the end of the connection, and returns how long that took.
func (w *wire) awaitClose() time.Duration {
	began := time.Now()
	_, _ = io.Copy(io.Discard, w.in) // any error is an end
	w.Close()
	return time.Since(began)
}

// writeKeyPair writes name.crt and name.key, self-signed and valid on both clocks.
func writeKeyPair(t testing.TB, dir, name, subject string) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	expect.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: subject}, NotBefore: time.Unix(0, 0), NotAfter: time.Now().AddDate(1, 0, 0)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	expect.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	expect.NoError(t, err)
	writeFile(t, dir, name+".crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
	writeFile(t, dir, name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
	return tls.Certificate{Certificate: [][]byte{cert}, PrivateKey: key}
}

func writeFile(t testing.TB, dir, name, content string) {
	expect.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
}

// pass lets fake time pass, and then lets everything that is due happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
