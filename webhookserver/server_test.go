package webhookserver_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/window"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

func say(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
}

func TestRouting(t *testing.T) {
	alone(t, func(t *testing.T, r *rig) {
		r.opts.WebhookMux = http.NewServeMux()
		r.opts.WebhookMux.Handle("/own", say("own"))
		c := r.start().client()
		if r.WebhookMux() != r.opts.WebhookMux || r.NeedLeaderElection() {
			t.Error("want the given mux, and no leader election")
		}
		c.post("/own").want(t, 200, "own")
		c.post("/late").want(t, 404, "404 page not found\n")
		r.Register("/late", say("late"))
		r.Register("/", say("lost?"))
		c.post("/late").want(t, 200, "late")
		c.post("/unknown").want(t, 200, "lost?")
	})
}

func TestBadRegistrationsPanic(t *testing.T) {
	server := webhookserver.New(webhookserver.Options{})
	server.Register("/taken", say(""))
	for want, register := range map[string]func(){
		"can't register duplicate path: /taken": func() { server.Register("/taken", say("")) },
		"conflicts":                             func() { server.HandleFunc("/taken", func(flush.NoState, http.ResponseWriter, *http.Request) {}) },
		`"/nil" is nil`:                         func() { server.HandleFunc("/nil", nil) },
	} {
		func() {
			defer func() { expect.Error(t, fmt.Errorf("%v", recover()), want) }()
			register()
		}()
	}
}

// counter sums a metric's series that have the given label values, in order.
func counter(t *testing.T, name string, values ...string) (sum float64) {
	families, err := metrics.Registry.Gather()
	expect.NoError(t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			var has []string
			for _, label := range series.GetLabel() {
				has = append(has, label.GetValue())
			}
			if family.GetName() == name && fmt.Sprint(has) == fmt.Sprint(values) {
				sum += series.GetCounter().GetValue()
			}
		}
	}
	return sum
}

func TestRegisterKeepsTheWebhookMetrics(t *testing.T) {
	const name = "controller_runtime_webhook_requests_total"
	before := counter(t, name, "200", "/counted")
	alone(t, func(t *testing.T, r *rig) {
		r.start().Register("/counted", say("yes"))
		r.client().post("/counted").want(t, 200, "yes")
	})
	if got := counter(t, name, "200", "/counted") - before; got != 1 {
		t.Errorf("%s rose by %v, want 1", name, got)
	}
}

func TestASecondStartIsAnError(t *testing.T) {
	alone(t, func(t *testing.T, r *rig) {
		r.start()
		pass(0)
		expect.Error(t, r.Start(t.Context()), `"web" has already been started`)
		r.client().post("/sleep").want(t, 200, "slept")
	})
}

func TestDefaults(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	err := webhookserver.New(webhookserver.Options{}).Start(t.Context())
	expect.Error(t, err, `server ":9443"`, "k8s-webhook-server", "serving-certs", "tls.crt", "tls.key")
}

func TestListensOnHostAndPort(t *testing.T) {
	taken, dial := loopback(t)
	r := newRig(t, http1Plain, nil, dial)
	r.opts.Host, r.opts.Port = "127.0.0.1", taken.Addr().(*net.TCPAddr).Port
	err := webhookserver.NewWithState(r.opts, mustNotRun(t)).Start(t.Context())
	expect.Error(t, err, taken.Addr().String(), "address already in use")

	taken.Close()
	r.start().awaitStart()
	r.client().post("/sleep").want(t, 200, "slept")
	r.signal()
	expect.NoError(t, r.wait())
	_, err = dial(context.Background(), "", "")
	expect.Error(t, err, "refused")
}

func (r *rig) awaitStart() {
	for r.StartedChecker()(nil) != nil {
		select {
		case <-r.done:
			r.t.Fatalf("Start returned %v", r.err)
		case <-time.After(time.Millisecond):
		}
	}
}

func TestProbes(t *testing.T) {
	t.Setenv(window.DrainDelayVar, "2")
	inMemory(t, allProtocols, func(t *testing.T, r *rig) {
		r.build(flush.NoState{})
		r.Register("/readyz", r.ReadinessHandler())
		r.Register("/healthz", r.LivenessHandler())
		early := httptest.NewRecorder()
		if r.ReadinessHandler().ServeHTTP(early, nil); early.Code != 503 {
			t.Errorf("readiness before Start is %d", early.Code)
		}
		expect.Error(t, r.StartedChecker()(nil), "not been started")

		c := r.start().client()
		c.post("/readyz").want(t, 200, "ok")
		c.post("/healthz").want(t, 200, "ok")
		expect.NoError(t, r.StartedChecker()(nil))

		r.signal()
		c.post("/readyz").want(t, 503, "shutting down\n")
		r.client().post("/healthz").want(t, 200, "ok")
		expect.NoError(t, r.StartedChecker()(nil))

		r.wantExit(2 * time.Second)
		expect.Error(t, r.StartedChecker()(nil), "not reachable")
	})
}

func TestLimits(t *testing.T) {
	inMemory(t, http1Only, func(t *testing.T, r *rig) {
		r.start()
		if took := r.wire().send(requestStart).awaitClose(); took != 32*time.Second {
			t.Errorf("an unfinished header was given %v, want 32s", took)
		}
		w := r.wire()
		w.send(requestStart+requestEnd).answer().want(t, 200, "slept")
		if took := w.awaitClose(); took != 90*time.Second {
			t.Errorf("an idle connection was given %v, want 90s", took)
		}
		for size, want := range map[int]int{1<<20 - 100: 200, 1<<20 + 8<<10: 431} {
			w := r.wire()
			go fmt.Fprintf(w, "GET /sleep HTTP/1.1\r\nHost: server\r\nPadding: %s\r\n\r\n", strings.Repeat("x", size))
			if a := w.answer(); a.status != want {
				t.Errorf("a header of %d bytes got %d, %v; want %d", size, a.status, a.err, want)
			}
		}
	})
}

func TestOptionsFromEnv(t *testing.T) {
	cases := []struct{ addr, port, certDir, want string }{
		{want: `"" 8080 plain`},
		{port: " 3000\n", want: `"" 3000 plain`},
		{port: ":3000", want: `"" 3000 plain`},
		{addr: "127.0.0.1:81\n", port: "unused", want: `"127.0.0.1" 81 plain`},
		{addr: "[::1]:81", want: `"::1" 81 plain`},
		{addr: ":81", want: `"" 81 plain`},
		{addr: "81", want: `"" 81 plain`},
		{addr: " ", certDir: "/certs\n", want: `"" 8080 /certs`},
		{addr: "localhost", want: `LASTCALL_ADDR: "localhost" is not an address`},
		{addr: "http://localhost", want: `LASTCALL_ADDR: "http://localhost" is not an address`},
		{addr: "localhost:0", want: `LASTCALL_ADDR: "0" is not a port`},
		{port: "65536", want: `PORT: "65536" is not a port`},
		{port: "-1", want: `PORT: "-1" is not a port`},
		{port: "tcp://10.0.0.1:80", want: `PORT: "tcp://10.0.0.1:80" is not a port`},
	}
	for _, tc := range cases {
		t.Setenv("LASTCALL_ADDR", tc.addr)
		t.Setenv("PORT", tc.port)
		t.Setenv("LASTCALL_CERT_DIR", tc.certDir)
		opts, err := webhookserver.OptionsFromEnv()
		got := fmt.Sprintf("%q %d %s", opts.Host, opts.Port, opts.CertDir)
		if opts.PlainHTTP {
			got += "plain"
		}
		if err != nil {
			got, _, _ = strings.Cut(err.Error(), ": write")
		}
		if got != tc.want {
			t.Errorf("%+v: got %s", tc, got)
		}
	}
}
