package webhookserver_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

func TestRouting(t *testing.T) {
	alone(t, func(t *testing.T, r *rig) {
		r.opts.WebhookMux = http.NewServeMux()
		r.opts.WebhookMux.Handle("/own", webtest.Say("own"))
		c := r.start().Client()
		if r.WebhookMux() != r.opts.WebhookMux || r.NeedLeaderElection() {
			t.Error("want the given mux, and no leader election")
		}
		c.Post("/own").Want(t, 200, "own")
		c.Post("/late").Want(t, 404, "404 page not found\n")
		r.Register("/late", webtest.Say("late"))
		r.Register("/", webtest.Say("lost?"))
		c.Post("/late").Want(t, 200, "late")
		c.Post("/unknown").Want(t, 200, "lost?")
	})
}

func TestBadRegistrationsPanic(t *testing.T) {
	server := webhookserver.New(webhookserver.Options{})
	server.Register("/taken", webtest.Say(""))
	for want, register := range map[string]func(){
		"can't register duplicate path: /taken": func() { server.Register("/taken", webtest.Say("")) },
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
		r.start().Register("/counted", webtest.Say("yes"))
		r.Client().Post("/counted").Want(t, 200, "yes")
	})
	if got := counter(t, name, "200", "/counted") - before; got != 1 {
		t.Errorf("%s rose by %v, want 1", name, got)
	}
}

func TestASecondStartIsAnError(t *testing.T) {
	alone(t, func(t *testing.T, r *rig) {
		r.start()
		webtest.Pass(0)
		expect.Error(t, r.Start(t.Context()), `"web" has already been started`)
		r.Client().Post("/sleep").Want(t, 200, "slept")
	})
}

func TestDefaults(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	err := webhookserver.New(webhookserver.Options{}).Start(t.Context())
	expect.Error(t, err, `server ":9443"`, "k8s-webhook-server", "serving-certs", "tls.crt", "tls.key")
	expect.Equal(t, "os.IsNotExist", os.IsNotExist(err), true)
}

func TestListensOnHostAndPort(t *testing.T) {
	r := newRig(webtest.OnLoopback(t, webtest.HTTP1))
	taken := r.Listener
	r.opts.Listener = nil
	r.opts.Host, r.opts.Port = "127.0.0.1", taken.Addr().(*net.TCPAddr).Port
	err := webhookserver.NewWithState(r.opts, mustNotRun(t)).Start(t.Context())
	expect.Error(t, err, taken.Addr().String(), "address already in use")

	taken.Close()
	r.start().awaitStart()
	r.Client().Post("/sleep").Want(t, 200, "slept")
	r.Signal()
	expect.NoError(t, r.Wait())
	_, err = r.Dial(context.Background(), "", "")
	expect.Error(t, err, "refused")
}

func (r *rig) awaitStart() {
	for r.StartedChecker()(nil) != nil {
		select {
		case <-r.Done:
			r.T.Fatalf("Start returned %v", r.Err)
		case <-time.After(time.Millisecond):
		}
	}
}

func TestProbes(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "2")
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.build(flush.NoState{})
		r.Register("/readyz", r.ReadinessHandler())
		r.Register("/healthz", r.LivenessHandler())
		early := httptest.NewRecorder()
		if r.ReadinessHandler().ServeHTTP(early, nil); early.Code != 503 {
			t.Errorf("readiness before Start is %d", early.Code)
		}
		expect.Error(t, r.StartedChecker()(nil), "not been started")

		c := r.start().Client()
		c.Post("/readyz").Want(t, 200, "ok")
		c.Post("/healthz").Want(t, 200, "ok")
		expect.NoError(t, r.StartedChecker()(nil))

		r.Signal()
		c.Post("/readyz").Want(t, 503, "shutting down\n")
		r.Client().Post("/healthz").Want(t, 200, "ok")
		expect.NoError(t, r.StartedChecker()(nil))

		r.WantExitAfterIdleClient(2 * time.Second)
		expect.Error(t, r.StartedChecker()(nil), "not reachable")
	})
}

func TestLimits(t *testing.T) {
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		r.start()
		if took := r.Wire().Send(webtest.RequestStart).AwaitClose(); took != 32*time.Second {
			t.Errorf("an unfinished header was given %v, want 32s", took)
		}
		w := r.Wire()
		w.Send(webtest.RequestStart+webtest.RequestEnd).Answer().Want(t, 200, "slept")
		if took := w.AwaitClose(); took != 90*time.Second {
			t.Errorf("an idle connection was given %v, want 90s", took)
		}
		for size, want := range map[int]int{1<<20 - 100: 200, 1<<20 + 8<<10: 431} {
			w := r.Wire()
			go fmt.Fprintf(w, "GET /sleep HTTP/1.1\r\nHost: server\r\nPadding: %s\r\n\r\n", strings.Repeat("x", size))
			if a := w.Answer(); a.Status != want {
				t.Errorf("a header of %d bytes got %d, %v; want %d", size, a.Status, a.Err, want)
			}
		}
	})
}

func TestStoppingOutsideTheServerNeverCloses(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	select {
	case <-webhookserver.Stopping(ctx):
		t.Error("closed")
	default:
	}
}

func TestARegisteredStreamSaysGoodbye(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.start().Register("/events", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			w.(http.Flusher).Flush()
			<-webhookserver.Stopping(req.Context())
			fmt.Fprint(w, "goodbye ", req.Context().Err())
		}))
		resp := r.Client().Open("/events")
		expect.NoError(t, resp.Err)
		r.Signal()
		resp.Answer().Want(t, 200, "goodbye <nil>")
		r.WantExitAfterIdleClient(0)
	})
}

func TestARegisteredWriterKeepsItsAbilities(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.start().Register("/", http.HandlerFunc(webtest.TellAbilities))
		r.Client().Post("/").Want(t, 200, r.Abilities())
	})
}

func TestAPanicIsLoggedWithItsStack(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.handle("/", func(http.ResponseWriter, *http.Request) { panic("no such order") })
		expect.Error(t, r.start().Client().Post("/").Err)
		webtest.Pass(0)
		expect.Equal(t, "logged panics", len(r.Log.Errors("Handler panicked", "no such order", "server_test.go")), 1)
	})
}

func TestTheCeilingNamesRoutesBehindMiddleware(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.opts.HTTPOpts = append(r.opts.HTTPOpts, func(srv *http.Server) { srv.Handler = http.MaxBytesHandler(srv.Handler, 100) })
		later := r.start().Client().PostLater("/sleep?for=1h")
		webtest.Pass(0)
		r.Signal()
		expect.Error(t, (<-later).Err)
		expect.Error(t, r.Wait(), "1 request(s) cut: 1 on /sleep")
		expect.Equal(t, "it is an overrun", errors.Is(r.Err, flush.ErrCeilingExceeded), true)
	})
}

func TestHTTPOptsKeepAnIdleConnectionLonger(t *testing.T) {
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		r.opts.HTTPOpts = []func(*http.Server){
			func(srv *http.Server) { srv.IdleTimeout = 600 * time.Second },
			func(srv *http.Server) { srv.IdleTimeout += 20 * time.Second },
		}
		w := r.start().Wire()
		w.Send(webtest.RequestStart+webtest.RequestEnd).Answer().Want(t, 200, "slept")
		expect.Equal(t, "idle time", w.AwaitClose(), 620*time.Second)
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

func TestOptionsHaveTheirDefaults(t *testing.T) {
	server := webhookserver.New(webhookserver.Options{CertName: "cert.pem", TLSOpts: []func(*tls.Config){func(*tls.Config) {}}})
	opts := server.Options()
	expect.Equal(t, "the options", fmt.Sprintln(opts.Port, opts.CertName, opts.KeyName, opts.Name), "9443 cert.pem tls.key :9443\n")
	expect.Equal(t, "the router", opts.WebhookMux, server.WebhookMux())
	opts.TLSOpts[0] = nil
	expect.Equal(t, "the server has kept its own", server.Options().TLSOpts[0] != nil, true)
}

func TestACheckOfClientsWithPlainHTTPIsAnError(t *testing.T) {
	server := webhookserver.New(webhookserver.Options{
		PlainHTTP: true, Listener: webtest.OnLoopback(t, webtest.HTTP1).Listener, Logger: new(logtest.Log).Logger(),
		TLSOpts: []func(*tls.Config){func(cfg *tls.Config) { cfg.ClientAuth = tls.RequireAndVerifyClientCert }},
	})
	expect.Error(t, server.Start(t.Context()), "no client would be checked")
}
