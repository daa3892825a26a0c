package httpdrain_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// These tests are about what a program sets on its server, and does with it.

var plainOnly = []webtest.Protocol{webtest.HTTP1}

type key string

func TestTheProgramsHooksSeeTheirOwnTypes(t *testing.T) {
	onLoopback(t, webtest.All, func(t *testing.T, r *rig) {
		wantType := "*net.TCPConn"
		if r.TLS {
			wantType = "*tls.Conn"
			r.srv.TLSConfig.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				expect.Equal(t, "the handshake's context", hello.Context().Value(key("conn")) != nil, true)
				return nil, nil
			}
		}
		var first atomic.Value
		states := make(chan http.ConnState, 10)
		r.srv.BaseContext = func(l net.Listener) context.Context {
			expect.Equal(t, "the listener", l, r.Listener)
			return context.WithValue(context.Background(), key("base"), "base")
		}
		r.srv.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
			expect.Equal(t, "calls of ConnContext before this", first.Swap(c), nil)
			return context.WithValue(ctx, key("conn"), fmt.Sprintf("%T", c))
		}
		r.srv.ConnState = func(c net.Conn, state http.ConnState) {
			expect.Equal(t, "the connection", any(c), first.Load())
			states <- state
		}
		r.handle("/", func(w http.ResponseWriter, req *http.Request) {
			ctx := req.Context()
			fmt.Fprint(w, ctx.Value(key("base")), ctx.Value(key("conn")),
				ctx.Value(http.ServerContextKey) == r.srv, ctx.Value(http.LocalAddrContextKey), window.Stopping(ctx) != nil)
		})
		r.start().Client().Post("/").Want(t, 200, fmt.Sprint("base", wantType, true, r.Listener.Addr(), true))
		for _, want := range []http.ConnState{http.StateNew, http.StateActive, http.StateIdle} {
			expect.Equal(t, "the state", <-states, want)
		}
		r.Signal()
		expect.NoError(t, r.Wait())
		expect.Eventually(t, "StateClosed", func() bool { return len(states) > 0 && <-states == http.StateClosed })
	})
}

func TestABaseContextEndsRequests(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		base, end := context.WithCancel(t.Context())
		r.srv.BaseContext = func(net.Listener) context.Context { return base }
		later := r.start().Client().PostLater("/sleep?for=1h")
		webtest.Pass(time.Second)
		end()
		(<-later).Want(t, 200, "")
	})
}

func TestTheCeilingReachesRequestsUnderABaseContext(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.srv.BaseContext = func(net.Listener) context.Context { return context.Background() }
		cause := make(chan error, 1)
		r.handle("/", func(_ http.ResponseWriter, req *http.Request) {
			<-req.Context().Done()
			cause <- context.Cause(req.Context())
		})
		later := r.start().Client().PostLater("/")
		webtest.Pass(0)
		r.Signal()
		expect.Error(t, (<-later).Err)
		expect.Equal(t, "the cause", <-cause, window.ErrCeilingExceeded)
	})
}

func TestTimeoutsHold(t *testing.T) {
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		r.srv.ReadHeaderTimeout, r.srv.IdleTimeout, r.srv.WriteTimeout = 3*time.Second, 7*time.Second, 5*time.Second
		silent := r.start().Connect()
		began := time.Now()
		_, _ = io.Copy(io.Discard, silent) // Any error is an end.
		expect.Equal(t, "time for a silent client", time.Since(began), 3*time.Second)

		w := r.Wire()
		w.Send(webtest.RequestStart+webtest.RequestEnd).Answer().Want(t, 200, "slept")
		expect.Equal(t, "idle time", w.AwaitClose(), 7*time.Second)
		expect.Error(t, r.Client().Post("/sleep?for=6s").Err)
	})
}

func TestKeepAlivesStayOff(t *testing.T) {
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		r.srv.SetKeepAlivesEnabled(false)
		expect.Equal(t, "retired", r.start().Client().Post("/sleep").Want(t, 200, "slept").Close, true)
	})
}

func TestAShutdownHookEndsAStreamAfterTheDelay(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "2")
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		shutDown := make(chan struct{})
		r.srv.RegisterOnShutdown(func() { close(shutDown) })
		r.handle("/", func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			<-shutDown
			fmt.Fprint(w, "goodbye")
		})
		resp := r.start().Client().Open("/")
		expect.NoError(t, resp.Err)
		webtest.Pass(0)
		r.Signal()
		resp.Answer().Want(t, 200, "goodbye")
		r.WantExit(2 * time.Second)
	})
}

func TestTheProgramShutsDownAtTheSignal(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "1")
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		var hooks atomic.Int32
		r.srv.RegisterOnShutdown(func() { hooks.Add(1) })
		later := r.start().Client().PostLater("/sleep?for=2s")
		webtest.Pass(0)
		time.AfterFunc(time.Millisecond, r.Signal) // The program hears of it first.
		expect.NoError(t, r.srv.Shutdown(t.Context()))
		(<-later).Want(t, 200, "slept")
		expect.NoError(t, r.Wait())
		expect.Equal(t, "calls of the hook", hooks.Load(), 1)
		expect.Equal(t, "warnings", len(r.Log.Lines("remove its call of Shutdown")), 1)
	})
}

func TestTheProgramStopsTheServerWithoutASignal(t *testing.T) {
	for name, stop := range map[string]func(*http.Server) error{
		"Close":    (*http.Server).Close,
		"Shutdown": func(srv *http.Server) error { return srv.Shutdown(context.Background()) },
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, webtest.All, func(t *testing.T, r *rig) {
				r.start().Client().Post("/sleep").Want(t, 200, "slept")
				expect.NoError(t, stop(r.srv))
				expect.Error(t, r.Wait(), `server "web"`, "the program called Shutdown or Close")
				expect.Equal(t, "it is ErrServerClosed", errors.Is(r.Err, http.ErrServerClosed), true)
			})
		})
	}
}

func TestAnotherHandlerIsReportedByMethod(t *testing.T) {
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		r.srv.Handler = http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
		r.start()
		for _, method := range []string{"GET", "GET", "hunter2"} {
			r.Wire().Send(method + " /hunter2 HTTP/1.1\r\nHost: server\r\n\r\n")
		}
		r.Signal()
		expect.Error(t, r.Wait(), "3 request(s) cut: 2 on GET routes, 1 on no route")
		expect.Equal(t, "lines with the path", len(r.Log.Lines("hunter2")), 0)
	})
}

var registerOnDefaultMux = sync.OnceFunc(func() { http.HandleFunc("/default/{id}", webtest.Sleep) })

func TestANilHandlerIsTheDefaultMux(t *testing.T) {
	registerOnDefaultMux()
	inMemory(t, plainOnly, func(t *testing.T, r *rig) {
		r.srv.Handler = nil
		r.start().Client().Post("/default/1").Want(t, 200, "slept")
		r.Client().PostLater("/default/2?for=1h")
		webtest.Pass(0)
		r.Signal()
		expect.Error(t, r.Wait(), "1 on /default/{id}")
	})
}

func TestAListenerThatDoesTLSItself(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "1")
	inMemory(t, webtest.TLSOnly, func(t *testing.T, r *rig) {
		r.handle("/abilities", webtest.TellAbilities)
		r.withTLSListener().start().Client().Post("/abilities").Want(t, 200, r.Abilities())
		r.Connect()
		arriving := r.WireOn(&lastWriteHeld{Conn: r.Connect()})
		later := r.Client().PostLater("/sleep?for=3s")
		if !r.HTTP2 {
			arriving.Send(webtest.RequestStart)
		}
		webtest.Pass(0)
		r.Signal()
		if webtest.Pass(2 * time.Second); !r.HTTP2 {
			arriving.Send(webtest.RequestEnd).Answer().Want(t, 200, "slept")
		}
		(<-later).Want(t, 200, "slept")
		r.WantExit(3 * time.Second)
	})
}

func TestTLSIsNotAddedTwice(t *testing.T) {
	inMemory(t, webtest.TLSOnly, func(t *testing.T, r *rig) {
		cfg := r.srv.TLSConfig
		r.withTLSListener().srv.TLSConfig = cfg.Clone()
		r.start().Client().Post("/sleep").Want(t, 200, "slept")
	})
}

func TestPlainHTTPOnATLSPortIsToldSo(t *testing.T) {
	inMemory(t, []webtest.Protocol{webtest.HTTP1TLS}, func(t *testing.T, r *rig) {
		// The server closes after the first bytes, so a second write could fail.
		answer := r.start().PlainWire().Send(webtest.RequestStart + webtest.RequestEnd).Answer()
		answer.Want(t, 400, "Client sent an HTTP request to an HTTPS server.\n")
		webtest.Pass(0)
		expect.Equal(t, "log lines", len(r.Log.Lines("TLS handshake error")), 1)
	})
}

func TestTheServersChoiceOfProtocolsHolds(t *testing.T) {
	for name, off := range map[string]func(*testing.T, *http.Server){
		"Protocols": func(_ *testing.T, srv *http.Server) {
			srv.Protocols = new(http.Protocols)
			srv.Protocols.SetHTTP1(true)
		},
		"TLSNextProto": func(_ *testing.T, srv *http.Server) {
			srv.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){}
		},
		"GODEBUG": func(t *testing.T, _ *http.Server) { t.Setenv("GODEBUG", "http2server=0") },
	} {
		t.Run(name, func(t *testing.T) {
			onLoopback(t, []webtest.Protocol{webtest.HTTP2TLS}, func(t *testing.T, r *rig) {
				off(t, r.srv)
				r.handle("/", func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.Proto) })
				c := r.start().Client()
				c.Protocols.SetHTTP1(true)
				c.Post("/").Want(t, 200, "HTTP/1.1")
			})
		})
	}
}

func TestAProtocolOfTheProgramsOwnIsAwaited(t *testing.T) {
	inMemory(t, []webtest.Protocol{webtest.HTTP1TLS}, func(t *testing.T, r *rig) {
		r.srv.TLSConfig.NextProtos = []string{"chat"}
		r.srv.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
			"chat": func(_ *http.Server, c *tls.Conn, _ http.Handler) {
				time.Sleep(3 * time.Second)
				fmt.Fprint(c, "goodbye")
			},
		}
		// This holds up net/http, so that the second connection has not reached it at the signal.
		const slow = 100 * time.Millisecond
		r.srv.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				time.Sleep(slow)
			}
		}
		r.start()
		var conns []*tls.Conn
		for range 2 {
			c := tls.Client(r.Connect(), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"chat"}})
			expect.NoError(t, c.Handshake())
			conns = append(conns, c)
		}
		webtest.Pass(0)
		r.Signal()
		for _, c := range conns {
			expect.Equal(t, "the last words", string(expect.Must(io.ReadAll(c))), "goodbye")
		}
		r.WantExit(2*slow + 3*time.Second)
	})
}

func TestOneServerOnTwoListeners(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, first *rig) {
		second := newRig(webtest.InMemory(t, first.Protocol))
		second.srv = first.srv
		short := first.start().Client().PostLater("/sleep?for=1s")
		webtest.Pass(0)
		long := second.start().Client().PostLater("/sleep?for=2s")
		webtest.Pass(0)
		first.Signal()
		webtest.Pass(0)
		second.Client().Post("/sleep").Want(t, 200, "slept")
		second.Signal()
		(<-short).Want(t, 200, "slept")
		(<-long).Want(t, 200, "slept")
		first.WantExit(time.Second)
		second.WantExit(2 * time.Second)
	})
}

// The race detector judges this: net/http changes the server as it begins to serve.
func TestOneServerStartsOnSeveralListenersAtOnce(t *testing.T) {
	inMemory(t, webtest.TLSOnly, func(t *testing.T, first *rig) {
		rigs := []*rig{first.start()}
		for range 8 {
			next := newRig(webtest.InMemory(t, first.Protocol))
			next.srv = first.srv
			rigs = append(rigs, next.start())
		}
		for _, r := range rigs {
			r.Client().Post("/sleep").Want(t, 200, "slept")
		}
	})
}

func TestAUnixSocket(t *testing.T) {
	onLoopback(t, webtest.All, func(t *testing.T, r *rig) {
		dir := expect.Must(os.MkdirTemp("", "")) // The test's own folder has too long a path for a socket.
		defer os.RemoveAll(dir)
		r.Listener = expect.Must(net.Listen("unix", filepath.Join(dir, "s")))
		r.Dial = webtest.DialTo(r.Listener)
		r.handle("/", func(w http.ResponseWriter, req *http.Request) {
			r.Signal()
			<-window.Stopping(req.Context())
			fmt.Fprint(w, "served")
		})
		r.start().Client().Post("/").Want(t, 200, "served")
		expect.NoError(t, r.Wait())
	})
}

func TestAPanicInAHandshakeCostsOnlyItsConnection(t *testing.T) {
	inMemory(t, webtest.TLSOnly, func(t *testing.T, r *rig) {
		var calls atomic.Int32
		r.srv.TLSConfig.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
			if calls.Add(1) == 1 {
				panic("no such host")
			}
			return nil, nil
		}
		expect.Error(t, r.start().Client().Post("/sleep").Err)
		r.Client().Post("/sleep").Want(t, 200, "slept")
		expect.Equal(t, "log lines", len(r.Log.Errors("no such host", "program_test.go")), 1)
		r.Signal()
		r.WantExitAfterIdleClient(0)
	})
}

func TestAHandlerCallsItsOwnServersHandler(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.handle("/batch", func(w http.ResponseWriter, req *http.Request) {
			inner := httptest.NewRecorder()
			r.srv.Handler.ServeHTTP(inner, httptest.NewRequestWithContext(req.Context(), http.MethodGet, "/sleep?for=1s", nil))
			fmt.Fprint(w, "inner ", inner.Body)
		})
		later := r.start().Client().PostLater("/batch")
		webtest.Pass(0)
		r.Signal()
		(<-later).Want(t, 200, "inner slept")
		r.WantExit(time.Second)
	})
}

// shortOfDescriptors fails its first Accept.
type shortOfDescriptors struct {
	net.Listener
	failed bool
}

func (l *shortOfDescriptors) Accept() (net.Conn, error) {
	if !l.failed {
		l.failed = true
		return nil, &net.OpError{Op: "accept", Err: syscall.EMFILE}
	}
	return l.Listener.Accept()
}

func TestAPassingAcceptErrorIsSurvived(t *testing.T) {
	inMemory(t, plainOnly, func(t *testing.T, r *rig) {
		r.Listener = &shortOfDescriptors{Listener: r.Listener}
		r.start().Client().Post("/sleep").Want(t, 200, "slept")
		expect.Equal(t, "log lines", len(r.Log.Lines("Accept error")), 1)
	})
}

func TestACheckOfClientsWithoutACertificateIsAnError(t *testing.T) {
	for name, cfg := range map[string]*tls.Config{
		"ClientAuth":       {ClientAuth: tls.RequireAndVerifyClientCert},
		"ClientCAs":        {ClientCAs: x509.NewCertPool()},
		"VerifyConnection": {VerifyConnection: func(tls.ConnectionState) error { return nil }},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, plainOnly, func(t *testing.T, r *rig) {
				r.srv.TLSConfig = cfg
				expect.Error(t, r.start().Wait(), `server "web"`, "checks clients, but has no certificate")
			})
		})
	}
}

// wrappingListener passes each connection through a function.
type wrappingListener struct {
	net.Listener
	wrap func(net.Conn) net.Conn
}

func (l wrappingListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.wrap(c), nil
}

func TestAHijackerReachesTheListenersConnection(t *testing.T) {
	type counted struct{ net.Conn }
	onLoopback(t, plainOnly, func(t *testing.T, r *rig) {
		r.Listener = wrappingListener{r.Listener, func(c net.Conn) net.Conn { return counted{c} }}
		r.handle("/chat", func(w http.ResponseWriter, _ *http.Request) {
			c, _, _ := w.(http.Hijacker).Hijack()
			defer c.Close()
			_, reached := c.(interface{ NetConn() net.Conn }).NetConn().(counted)
			fmt.Fprint(c, reached)
		})
		expect.Equal(t, "reached", string(expect.Must(io.ReadAll(r.start().Wire().Send(upgradeRequest).In))), "true")
	})
}

// Hijack returns what net/http was given, which from Go 1.27 on looks for this method.
func TestAWrappedTLSConnectionKeepsItsHandshakeMethod(t *testing.T) {
	type counted struct{ *tls.Conn }
	inMemory(t, []webtest.Protocol{webtest.HTTP1TLS}, func(t *testing.T, r *rig) {
		r.withTLSListener()
		r.Listener = wrappingListener{r.Listener, func(c net.Conn) net.Conn { return counted{c.(*tls.Conn)} }}
		r.handle("/chat", func(w http.ResponseWriter, req *http.Request) {
			c, _, _ := w.(http.Hijacker).Hijack()
			defer c.Close()
			fmt.Fprint(c, c.(interface{ HandshakeContext(context.Context) error }).HandshakeContext(req.Context()))
		})
		expect.Equal(t, "the result", string(expect.Must(io.ReadAll(r.start().Wire().Send(upgradeRequest).In))), "<nil>")
	})
}
