package httpdrain_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

func TestStartReturnsWithTheLastRequest(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.start()
		r.Client().Post("/sleep").Want(t, 200, "slept") // leaves an idle connection
		short, long := r.Client().PostLater("/sleep?for=1s"), r.Client().PostLater("/sleep?for=2345ms")
		webtest.Pass(0)
		r.Signal()
		(<-short).Want(t, 200, "slept")
		(<-long).Want(t, 200, "slept")
		r.WantExit(2345 * time.Millisecond)
		if errs := r.Log.Errors(); len(errs) > 0 {
			t.Errorf("a clean stop logged %q", errs)
		}
	})
}

func TestIdleConnectionsDoNotDelayTheExit(t *testing.T) {
	for name, unbuffered := range map[string]bool{"buffered": false, "net.Pipe": true} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, webtest.All, func(t *testing.T, r *rig) {
				if unbuffered {
					r.Listener.(*memnet.Listener).Pipe = net.Pipe
				}
				r.start()
				r.Client().Post("/sleep").Want(t, 200, "slept")
				r.Signal()
				r.WantExitAfterIdleClient(0)
			})
		})
	}
}

func TestServesUntilTheDelayEnds(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "3")
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.start().Signal()
		webtest.Pass(3*time.Second - time.Millisecond)
		late := r.Client().PostLater("/sleep?for=1s")
		webtest.Pass(time.Millisecond)
		if _, err := r.Dial(t.Context(), "", ""); err == nil {
			t.Error("a connection was accepted after the delay")
		}
		(<-late).Want(t, 200, "slept")
		r.WantExit(4*time.Second - time.Millisecond)
	})
}

func TestEveryReplyRetiresItsConnection(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "4")
	ways := map[string]func(http.ResponseWriter){
		"nothing":     func(http.ResponseWriter) {},
		"WriteHeader": func(w http.ResponseWriter) { w.WriteHeader(http.StatusOK) },
		"Write":       func(w http.ResponseWriter) { _, _ = w.Write(nil) },
		"WriteString": func(w http.ResponseWriter) { _, _ = io.WriteString(w, "") },
		"Flush":       func(w http.ResponseWriter) { w.(http.Flusher).Flush() },
		"keep-alive":  func(w http.ResponseWriter) { w.Header().Set("Connection", "keep-alive") },
	}
	for name, write := range ways {
		t.Run(name, func(t *testing.T) {
			inMemory(t, webtest.All, func(t *testing.T, r *rig) {
				var dials atomic.Int32
				dial := r.Dial
				r.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
					dials.Add(1)
					return dial(ctx, network, addr)
				}
				r.handle("/", func(w http.ResponseWriter, _ *http.Request) {
					w.WriteHeader(http.StatusEarlyHints) // decides nothing
					time.Sleep(time.Second)
					write(w)
				})
				c := r.start().Client()
				c.Post("/").Want(t, 200, "")
				webtest.Pass(0)
				begunEarlier := c.PostLater("/")
				webtest.Pass(0)
				r.Signal()
				(<-begunEarlier).Want(t, 200, "")
				for want := range int32(2) {
					if webtest.Pass(0); dials.Load() != want+1 {
						t.Errorf("%d connections so far, want %d", dials.Load(), want+1)
					}
					c.Post("/").Want(t, 200, "")
				}
				if dials.Load() != 3 {
					t.Errorf("%d connections, want 3", dials.Load())
				}
				r.WantExit(4 * time.Second)
			})
		})
	}
}

func TestIdleConnectionsLastUntilTheDelayEnds(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "3")
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		r.start()
		reused, unused := r.Wire(), r.Wire()
		for _, w := range []*webtest.Wire{reused, unused} {
			if w.Send(webtest.RequestStart+webtest.RequestEnd).Answer().Want(t, 200, "slept").Close {
				t.Error("a reply before the signal retired its connection")
			}
		}
		long := r.Client().PostLater("/sleep?for=5s")
		webtest.Pass(0)
		r.Signal()
		webtest.Pass(2 * time.Second)
		if !reused.Send(webtest.RequestStart+webtest.RequestEnd).Answer().Want(t, 200, "slept").Close {
			t.Error("a reply after the signal kept its connection")
		}
		if took := unused.AwaitClose(); took != time.Second {
			t.Errorf("the idle connection closed after %v more, want 1s", took)
		}
		(<-long).Want(t, 200, "slept")
		r.WantExit(5 * time.Second)
	})
}

// lastWriteHeld joins the end of a TLS handshake with the write that follows.
type lastWriteHeld struct {
	net.Conn
	writes int
	held   []byte
}

func (c *lastWriteHeld) Write(p []byte) (int, error) {
	if c.writes++; c.writes == 2 {
		c.held = append(c.held, p...)
		return len(p), nil
	}
	_, err := c.Conn.Write(append(c.held, p...))
	c.held = nil
	return len(p), err
}

func TestARequestThatHasBegunIsServed(t *testing.T) {
	const request = webtest.RequestStart + webtest.RequestEnd
	t.Setenv(budget.DrainDelayVar, "1")
	for _, sent := range []int{1, len(webtest.RequestStart), len(request) - 2} {
		t.Run(fmt.Sprint(sent, " bytes"), func(t *testing.T) {
			inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
				r.start()
				wires := []*webtest.Wire{r.Wire(), r.Wire()}
				wires[0].Send(request).Answer().Want(t, 200, "slept")
				if r.TLS {
					wires = append(wires, r.WireOn(&lastWriteHeld{Conn: r.Connect()}))
				}
				// Retiring this one must not cost the others their requests.
				webtest.Protocol{TLS: r.TLS, HTTP2: true}.NewClient(r.Dial).Post("/sleep").Want(t, 200, "slept")
				r.Signal()
				for _, w := range wires {
					w.Send(request[:sent])
				}
				webtest.Pass(2400 * time.Millisecond)
				for _, w := range wires {
					w.Send(request[sent:]).Answer().Want(t, 200, "slept")
				}
				expect.NoError(t, r.Wait())
			})
		})
	}
}

func TestABusyClientIsWaitedForWithoutADelay(t *testing.T) {
	const pause = 20 * time.Millisecond
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		r.start()
		busy, gone := r.Wire(), r.Wire()
		for range 2 {
			webtest.Pass(pause)
			busy.Send(webtest.RequestStart+webtest.RequestEnd).Answer().Want(t, 200, "slept")
			gone.Send(webtest.RequestStart+webtest.RequestEnd).Answer().Want(t, 200, "slept")
		}
		r.Signal()
		webtest.Pass(2 * pause)
		if !busy.Send(webtest.RequestStart+webtest.RequestEnd).Answer().Want(t, 200, "slept").Close {
			t.Error("the reply kept its connection")
		}
		r.WantExit(4 * pause)
	})
}

func TestASilentClientCostsLittle(t *testing.T) {
	clients := map[string]func(*rig){
		"says nothing": func(r *rig) { r.Connect(); r.Signal() },
		"handshakes":   func(r *rig) { r.Wire(); r.Signal() },
		"stalls in its handshake": func(r *rig) {
			if c := r.Connect(); r.TLS {
				_, _ = c.Write([]byte{22, 3, 1})
			}
			r.Signal()
		},
		"handshakes late": func(r *rig) {
			c := r.Connect()
			r.Signal()
			webtest.Pass(700 * time.Millisecond)
			if w := r.WireOn(c); r.HTTP2 {
				go w.Send(http2Preface).AwaitClose()
			}
		},
	}
	for name, behave := range clients {
		t.Run(name, func(t *testing.T) {
			inMemory(t, webtest.All, func(t *testing.T, r *rig) {
				behave(r.start())
				expect.NoError(t, r.Wait())
				if r.HTTP2 && name == "handshakes late" { // It has greeted, so it gets a GOAWAY.
					r.WantTook(0, time.Second+webtest.AfterGoAway)
				} else {
					r.WantTook(0, time.Second)
				}
				if noise := r.Log.Lines("problem"); len(noise) > 0 {
					t.Errorf("the drain's own close was logged: %q", noise)
				}
			})
		})
	}
}

func TestALineBreakAfterABodyIsNoRequest(t *testing.T) {
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		w := r.start().Wire()
		w.Send(webtest.RequestStart+webtest.RequestEnd).Answer().Want(t, 200, "slept")
		webtest.Pass(time.Second)
		w.Send("\r\n")
		webtest.Pass(0)
		r.Signal()
		r.WantExit(0)
	})
}

func TestALongSilentClientCostsNothing(t *testing.T) {
	inMemory(t, webtest.All, func(_ *testing.T, r *rig) {
		r.start().Connect()
		webtest.Pass(time.Second)
		r.Signal()
		r.WantExit(0)
	})
}

func TestASilentClientIsNoOverrun(t *testing.T) {
	t.Setenv(budget.GracePeriodVar, "400ms")
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.start().Connect()
		r.Signal()
		expect.NoError(t, r.Wait())
	})
}

func TestANewConnectionMayStillSendItsRequest(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		early := r.start().Connect()
		r.Dial = func(context.Context, string, string) (net.Conn, error) { return early, nil }
		r.Signal()
		webtest.Pass(500 * time.Millisecond)
		r.Client().Post("/sleep?for=2s").Want(t, 200, "slept")
		r.WantExit(2500 * time.Millisecond)
	})
}

func TestTheCeilingCutsAndReportsByRoute(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		causes := make(chan error, 2)
		r.handle("POST /users/{id}", func(_ http.ResponseWriter, req *http.Request) {
			_, _ = io.Copy(io.Discard, req.Body)
			<-req.Context().Done()
			if since := time.Since(r.Signalled); since != webtest.Ceiling {
				t.Errorf("a request's context ended %v after the signal, want %v", since, webtest.Ceiling)
			}
			causes <- context.Cause(req.Context())
		})
		r.handle("/deaf", func(http.ResponseWriter, *http.Request) { time.Sleep(webtest.Forever) })
		c := r.start().Client()
		finishing := c.PostLater("/sleep?for=8s")
		cut := []<-chan webtest.Answer{c.PostLater("/users/ann?token=hunter2"), c.PostLater("/users/bob"), c.PostLater("/deaf")}
		webtest.Pass(0)
		r.Signal()

		(<-finishing).Want(t, 200, "slept")
		for _, later := range cut {
			if a := <-later; a.Err == nil {
				t.Errorf("a request that was cut got status %d", a.Status)
			}
		}
		const report = "3 request(s) cut: 2 on POST /users/{id}, 1 on /deaf"
		expect.Error(t, r.Wait(), `server "web"`, report)
		r.WantTook(webtest.Ceiling, webtest.Ceiling+100*time.Millisecond)
		for _, err := range []error{r.Err, <-causes, <-causes} {
			if !errors.Is(err, window.ErrCeilingExceeded) {
				t.Errorf("got %v, want ErrCeilingExceeded", err)
			}
		}
		if len(r.Log.Errors(report)) != 1 || len(r.Log.Lines("hunter2"))+len(r.Log.Lines("/users/ann")) > 0 {
			t.Errorf("want one report, without paths or queries, in:\n%s", &r.Log)
		}
		webtest.Pass(webtest.Forever)
	})
}

// The close of its connection cancels a request too, with another cause.
func TestEveryCutRequestIsToldWhy(t *testing.T) {
	const requests = 20
	inMemory(t, []webtest.Protocol{webtest.HTTP1}, func(t *testing.T, r *rig) {
		causes := make(chan error, requests)
		r.handle("/", func(_ http.ResponseWriter, req *http.Request) {
			// Children slow the cancellation down, so that the close could overtake it.
			for range 2000 {
				_, cancel := context.WithCancel(req.Context())
				defer cancel()
			}
			<-req.Context().Done()
			causes <- context.Cause(req.Context())
		})
		r.start()
		for range requests {
			r.Wire().Send("GET / HTTP/1.1\r\nHost: server\r\n\r\n")
		}
		webtest.Pass(0)
		r.Signal()
		for range requests {
			if err := <-causes; !errors.Is(err, window.ErrCeilingExceeded) {
				t.Fatalf("got %v, want ErrCeilingExceeded", err)
			}
		}
	})
}

// For this one redirect, the mux gives the request's path as the pattern.
func TestARedirectedConnectKeepsItsPathOutOfTheLog(t *testing.T) {
	inMemory(t, []webtest.Protocol{webtest.HTTP1}, func(t *testing.T, r *rig) {
		r.Listener.(*memnet.Listener).Pipe = net.Pipe
		r.handle("/tunnels/{token}/", webtest.Say(""))
		r.start().Wire().Send("CONNECT /tunnels/hunter2 HTTP/1.1\r\nHost: server\r\n\r\n") // and never reads
		r.Signal()
		expect.NoError(t, r.Wait())
		expect.Equal(t, "log lines", len(r.Log.Lines("Closed a connection", "no route")), 1)
	})
}

func TestTheReportListsTenRoutes(t *testing.T) {
	inMemory(t, []webtest.Protocol{webtest.HTTP1}, func(t *testing.T, r *rig) {
		c := r.start().Client()
		for i := range 13 {
			path := fmt.Sprintf("/%02d", i)
			r.handle(path, func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
			c.PostLater(path)
		}
		webtest.Pass(0)
		r.Signal()
		expect.Error(t, r.Wait(), "13 request(s) cut: 1 on /00, ", "1 on /09, 3 on other routes")
	})
}

func TestAHandlerIsAwaitedAfterItsClientHasLeft(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.handle("/", func(http.ResponseWriter, *http.Request) { time.Sleep(3 * time.Second) })
		ctx, leave := context.WithTimeout(t.Context(), time.Second)
		defer leave()
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.URL("/"), nil)
		expect.NoError(t, err)
		c := r.start().Client()
		expect.Error(t, c.Do(req).Answer().Err)
		webtest.Pass(0)
		c.CloseIdleConnections()
		r.Signal()
		r.WantExit(2 * time.Second)
	})
}

func TestAPanicKeepsTheCount(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.handle("/panic", func(http.ResponseWriter, *http.Request) {
			time.Sleep(time.Second)
			panic("no such order")
		})
		c := r.start().Client()
		expect.Error(t, c.Post("/panic").Err)
		panicking, healthy := c.PostLater("/panic"), c.PostLater("/sleep?for=2s")
		webtest.Pass(0)
		r.Signal()
		expect.Error(t, (<-panicking).Err)
		(<-healthy).Want(t, 200, "slept")
		r.WantExit(2 * time.Second)
		if len(r.Log.Lines("panic serving", "no such order", "drain_test.go")) != 2 {
			t.Errorf("want two panics with their stacks in:\n%s", &r.Log)
		}
	})
}

func TestASlowReaderGetsTheWholeReply(t *testing.T) {
	body := strings.Repeat("0123456789abcdef", 16<<10)
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.handle("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
		c := r.start().Client()
		c.Transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 16 << 10}
		resp := c.Open("/")
		expect.NoError(t, resp.Err)
		r.Signal()
		resp.Body = slowBody{resp.Body, 4 << 10, 50 * time.Millisecond}
		resp.Answer().Want(t, 200, body)
		expect.NoError(t, r.Wait())
		r.WantTook(2*time.Second, webtest.Ceiling)
	})
}

// slowBody reads so many bytes at a time, with a pause before each.
type slowBody struct {
	io.ReadCloser
	bytes int
	pause time.Duration
}

func (b slowBody) Read(p []byte) (int, error) {
	time.Sleep(b.pause)
	return b.ReadCloser.Read(p[:min(len(p), b.bytes)])
}

func TestANarrowerContextDrainsWithoutTheDelay(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "3")
	for path, cut := range map[string]bool{"/sleep?for=1s": false, "/sleep?for=1h": true} {
		inMemory(t, webtest.All, func(t *testing.T, r *rig) {
			// A request's context belongs to its server's window, as a runnable's does to the manager's.
			outer := newRig(webtest.InMemory(t, webtest.HTTP1))
			inWindow := make(chan context.Context, 1)
			outer.handle("/", func(_ http.ResponseWriter, req *http.Request) { inWindow <- req.Context() })
			outer.start().Client().Post("/").Want(t, 200, "")

			r.startWith(context.WithCancel(context.WithoutCancel(<-inWindow)))
			later := r.Client().PostLater(path)
			webtest.Pass(0)
			r.Signal()
			if cut {
				expect.Error(t, (<-later).Err)
				expect.Error(t, r.Wait(), `server "web"`, "ceiling", "1 request(s) cut: 1 on /sleep")
				r.WantTook(webtest.Ceiling, webtest.Ceiling)
			} else {
				(<-later).Want(t, 200, "slept")
				r.WantExit(time.Second)
			}
			outer.Client().Post("/sleep").Want(t, 200, "slept")
		})
	}
}

// An HTTP/2 connection needs Shutdown for its GOAWAY, and after Shutdown net/http
// reads no further request on any connection.
func TestARequestBehindAFlushedReplyIsServed(t *testing.T) {
	const (
		first  = "GET /early HTTP/1.1\r\nHost: server\r\n\r\n"
		second = webtest.RequestStart + webtest.RequestEnd
	)
	cases := map[string]struct {
		sized, noHooks           bool
		withFirst, before, after string
	}{
		"sized, before the signal":      {sized: true, before: second},
		"sized, during the drain":       {sized: true, after: second},
		"sized, pipelined":              {sized: true, noHooks: true, withFirst: second},
		"open-ended, before the signal": {before: second},
		"open-ended, pipelined":         {noHooks: true, withFirst: second},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
				r.opts.NoShutdownHooks = tc.noHooks
				r.handle("/early", func(w http.ResponseWriter, _ *http.Request) {
					if tc.sized {
						w.Header().Set("Content-Length", "5")
					}
					fmt.Fprint(w, "early")
					w.(http.Flusher).Flush()
					time.Sleep(2 * time.Second)
				})
				webtest.Protocol{TLS: r.TLS, HTTP2: true}.NewClient(r.start().Dial).Post("/sleep").Want(t, 200, "slept")
				w := r.Wire().Send(first + tc.withFirst)
				if webtest.Pass(0); tc.before != "" {
					w.Send(tc.before)
				}
				webtest.Pass(0)
				r.Signal()
				if webtest.Pass(time.Second); tc.after != "" {
					w.Send(tc.after)
				}
				w.Answer().Want(t, 200, "early")
				w.Answer().Want(t, 200, "slept")
				r.WantExit(2*time.Second + webtest.AfterGoAway)
			})
		})
	}
}
