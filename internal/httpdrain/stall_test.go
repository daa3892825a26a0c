package httpdrain_test

import (
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/h2c" //nolint:staticcheck // Programs still use it.

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
)

// These tests are about clients that hold a connection, and no handler.

const (
	requestPatience = 1500 * time.Millisecond
	readerPatience  = 4 * time.Second
	get             = "GET /sleep HTTP/1.1\r\nHost: server\r\n\r\n"
)

func TestAStalledRequestIsGivenUp(t *testing.T) {
	for _, sent := range []string{"x", "POST /hunter2", webtest.RequestStart} {
		t.Run(sent, func(t *testing.T) {
			inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
				used := r.start().Wire()
				used.Send(get).Answer().Want(t, 200, "slept")
				webtest.Pass(0)
				used.Send(sent)
				r.Wire().Send(sent)
				webtest.Pass(0)
				r.Signal()
				r.WantExit(requestPatience)
				expect.Equal(t, "log lines", len(r.Log.Lines("Closed a connection", "a route not yet read")), 2)
				expect.Equal(t, "lines with the path", len(r.Log.Lines("hunter2")), 0)
			})
		})
	}
}

// trickle sends a byte at a time, until the text or the connection ends.
func trickle(c net.Conn, text string, pause time.Duration) {
	for i := range len(text) {
		if _, err := c.Write([]byte{text[i]}); err != nil {
			return
		}
		time.Sleep(pause)
	}
}

func TestASlowRequestIsServed(t *testing.T) {
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		w := r.start().Wire().Send(get[:len(get)-4])
		r.Signal()
		trickle(w, get[len(get)-4:], time.Second)
		w.Answer().Want(t, 200, "slept")
		expect.NoError(t, r.Wait())
	})
}

func TestAnEndlessHeaderIsNoOverrun(t *testing.T) {
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		w := r.start().Wire()
		r.Signal()
		trickle(w, fmt.Sprintf("GET / HTTP/1.1\r\nX: %5000s", "x"), 10*time.Millisecond)
		expect.NoError(t, r.Wait())
	})
}

func TestAClientThatStallsAfterItsHandlerIsGivenUp(t *testing.T) {
	for name, request := range map[string]string{
		"it never reads":      get,
		"its body never ends": "POST /sleep HTTP/1.1\r\nHost: server\r\nContent-Length: 5\r\n\r\nor",
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, plainOnly, func(t *testing.T, r *rig) {
				r.Listener.(*memnet.Listener).Pipe = net.Pipe
				r.start().Wire().Send(request)
				webtest.Pass(0)
				r.Signal()
				r.WantExit(readerPatience)
				expect.Equal(t, "log lines", len(r.Log.Lines("Closed a connection", "/sleep")), 1)
			})
		})
	}
	inMemory(t, webtest.HTTP2Only, func(t *testing.T, r *rig) {
		f := r.start().frames()
		go f.transcript(time.Now())
		expect.NoError(t, f.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0}))
		f.get(1, "/sleep")
		webtest.Pass(0)
		r.Signal()
		r.WantExit(readerPatience)
	})
}

func TestShutdownHooksDoNotWaitLongForAClient(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "1")
	for name, request := range map[string]string{
		"a download":    "GET /download HTTP/1.1\r\nHost: server\r\n\r\n",
		"half a header": webtest.RequestStart,
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
				ran := make(chan time.Time, 1)
				r.srv.RegisterOnShutdown(func() { ran <- time.Now() })
				r.handle("/download", func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Content-Length", "4")
					fmt.Fprint(w, "so")
					time.Sleep(7 * time.Second)
					fmt.Fprint(w, "on")
				})
				w := r.start().Wire().Send(request)
				webtest.Pass(0)
				r.Signal()
				if answer := w.Answer(); name == "a download" {
					answer.Want(t, 200, "soon")
				}
				expect.Equal(t, "the hook's start", (<-ran).Sub(r.Signalled).Round(2*webtest.Prompt), time.Second+requestPatience)
				expect.NoError(t, r.Wait())
			})
		})
	}
}

func TestAnIdleClientOfH2CNewHandler(t *testing.T) {
	const upgrade = "GET /sleep HTTP/1.1\r\nHost: server\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: \r\n\r\n"
	for name, opening := range map[string]string{"prior knowledge": "", "upgrade": upgrade} {
		for _, configured := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", ConfigureServer ", configured), func(t *testing.T) {
				onLoopback(t, plainOnly, func(t *testing.T, r *rig) {
					h2 := &http2.Server{}
					r.srv.Protocols, r.srv.Handler = nil, h2c.NewHandler(r.mux, h2) //nolint:staticcheck // Programs still use it.
					if configured {
						expect.NoError(t, http2.ConfigureServer(r.srv, h2))
					} else {
						t.Setenv(budget.GracePeriodVar, "400ms")
					}
					w := r.start().Wire()
					if opening != "" {
						w.Send(opening).Answer().Want(t, 101, "")
					}
					expect.Must(http2.NewFramer(w, w.Send(http2Preface).In).ReadFrame())
					r.Signal()
					if configured {
						expect.NoError(t, r.Wait())
					} else {
						expect.Error(t, r.Wait(), "h2c.NewHandler", "Protocols", "http2.ConfigureServer")
					}
				})
			})
		}
	}
}
