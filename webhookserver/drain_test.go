package webhookserver_test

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

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

func TestStartReturnsWithTheLastRequest(t *testing.T) {
	inMemory(t, allProtocols, func(t *testing.T, r *rig) {
		r.start()
		r.client().post("/sleep").want(t, 200, "slept") // leaves an idle connection
		short, long := r.client().postLater("/sleep?for=1s"), r.client().postLater("/sleep?for=2345ms")
		pass(0)
		r.signal()
		(<-short).want(t, 200, "slept")
		(<-long).want(t, 200, "slept")
		r.wantExit(2345 * time.Millisecond)
		if errs := r.log.Errors(); len(errs) > 0 {
			t.Errorf("a clean stop logged %q", errs)
		}
	})
}

func TestIdleConnectionsDoNotDelayTheExit(t *testing.T) {
	for name, unbuffered := range map[string]bool{"buffered": false, "net.Pipe": true} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, allProtocols, func(t *testing.T, r *rig) {
				if unbuffered {
					r.opts.Listener.(*memnet.Listener).Pipe = net.Pipe
				}
				r.start()
				r.client().post("/sleep").want(t, 200, "slept")
				r.signal()
				r.wantExit(0)
			})
		})
	}
}

func TestServesUntilTheDelayEnds(t *testing.T) {
	t.Setenv(window.DrainDelayVar, "3")
	inMemory(t, allProtocols, func(t *testing.T, r *rig) {
		r.start().signal()
		pass(3*time.Second - time.Millisecond)
		late := r.client().postLater("/sleep?for=1s")
		pass(time.Millisecond)
		if _, err := r.dial(t.Context(), "", ""); err == nil {
			t.Error("a connection was accepted after the delay")
		}
		(<-late).want(t, 200, "slept")
		r.wantExit(4*time.Second - time.Millisecond)
	})
}

func TestEveryReplyRetiresItsConnection(t *testing.T) {
	t.Setenv(window.DrainDelayVar, "4")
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
			inMemory(t, allProtocols, func(t *testing.T, r *rig) {
				var dials atomic.Int32
				dial := r.dial
				r.dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
					dials.Add(1)
					return dial(ctx, network, addr)
				}
				r.handle("/", func(w http.ResponseWriter, _ *http.Request) {
					w.WriteHeader(http.StatusEarlyHints) // decides nothing
					time.Sleep(time.Second)
					write(w)
				})
				c := r.start().client()
				c.post("/").want(t, 200, "")
				pass(0)
				begunEarlier := c.postLater("/")
				pass(0)
				r.signal()
				(<-begunEarlier).want(t, 200, "")
				for want := range int32(2) {
					if pass(0); dials.Load() != want+1 {
						t.Errorf("%d connections so far, want %d", dials.Load(), want+1)
					}
					c.post("/").want(t, 200, "")
				}
				if dials.Load() != 3 {
					t.Errorf("%d connections, want 3", dials.Load())
				}
				r.wantExit(4 * time.Second)
			})
		})
	}
}

func TestIdleConnectionsLastUntilTheDelayEnds(t *testing.T) {
	t.Setenv(window.DrainDelayVar, "3")
	inMemory(t, http1Only, func(t *testing.T, r *rig) {
		r.start()
		reused, unused := r.wire(), r.wire()
		for _, w := range []*wire{reused, unused} {
			if w.send(requestStart+requestEnd).answer().want(t, 200, "slept").close {
				t.Error("a reply before the signal retired its connection")
			}
		}
		long := r.client().postLater("/sleep?for=5s")
		pass(0)
		r.signal()
		pass(2 * time.Second)
		if !reused.send(requestStart+requestEnd).answer().want(t, 200, "slept").close {
			t.Error("a reply after the signal kept its connection")
		}
		if took := unused.awaitClose(); took != time.Second {
			t.Errorf("the idle connection closed after %v more, want 1s", took)
		}
		(<-long).want(t, 200, "slept")
		r.wantExit(5 * time.Second)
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
	const request = requestStart + requestEnd
	t.Setenv(window.DrainDelayVar, "1")
	for _, sent := range []int{1, len(requestStart), len(request) - 2} {
		t.Run(fmt.Sprint(sent, " bytes"), func(t *testing.T) {
			inMemory(t, http1Only, func(t *testing.T, r *rig) {
				r.start()
				wires := []*wire{r.wire(), r.wire()}
				wires[0].send(request).answer().want(t, 200, "slept")
				if r.tls {
					wires = append(wires, r.wireOn(&lastWriteHeld{Conn: r.connect()}))
				}
				// Retiring this one must not cost the others their requests.
				client{protocol{"", r.tls, true}, protocol{"", r.tls, true}.transport(r.dial)}.post("/sleep").want(t, 200, "slept")
				r.signal()
				for _, w := range wires {
					w.send(request[:sent])
				}
				pass(4 * time.Second)
				for _, w := range wires {
					w.send(request[sent:]).answer().want(t, 200, "slept")
				}
				r.wantExit(4 * time.Second)
			})
		})
	}
}

func TestABusyClientIsWaitedForWithoutADelay(t *testing.T) {
	const pause = 20 * time.Millisecond
	inMemory(t, http1Only, func(t *testing.T, r *rig) {
		r.start()
		busy, gone := r.wire(), r.wire()
		for range 2 {
			pass(pause)
			busy.send(requestStart+requestEnd).answer().want(t, 200, "slept")
			gone.send(requestStart+requestEnd).answer().want(t, 200, "slept")
		}
		r.signal()
		pass(2 * pause)
		if !busy.send(requestStart+requestEnd).answer().want(t, 200, "slept").close {
			t.Error("the reply kept its connection")
		}
		r.wantExit(4 * pause)
	})
}

func TestASilentClientCostsUnderASecond(t *testing.T) {
	clients := map[string]func(*rig){
		"says nothing": func(r *rig) { r.connect(); r.signal() },
		"handshakes":   func(r *rig) { r.wire(); r.signal() },
		"stalls in its handshake": func(r *rig) {
			if c := r.connect(); r.tls {
				_, _ = c.Write([]byte{22, 3, 1})
			}
			r.signal()
		},
		"handshakes late": func(r *rig) {
			c := r.connect()
			r.signal()
			pass(700 * time.Millisecond)
			if w := r.wireOn(c); r.http2 {
				w.send(http2Preface)
			}
		},
	}
	for name, behave := range clients {
		t.Run(name, func(t *testing.T) {
			inMemory(t, allProtocols, func(t *testing.T, r *rig) {
				behave(r.start())
				expect.NoError(t, r.wait())
				r.wantTook(0, time.Second)
				if noise := r.log.Lines("problem"); len(noise) > 0 {
					t.Errorf("the drain's own close was logged: %q", noise)
				}
			})
		})
	}
}

func TestALongSilentClientCostsNothing(t *testing.T) {
	inMemory(t, allProtocols, func(_ *testing.T, r *rig) {
		r.start().connect()
		pass(time.Second)
		r.signal()
		r.wantExit(0)
	})
}

func TestASilentClientIsNoOverrun(t *testing.T) {
	t.Setenv(window.GracePeriodVar, "400ms")
	inMemory(t, allProtocols, func(t *testing.T, r *rig) {
		r.start().connect()
		r.signal()
		expect.NoError(t, r.wait())
	})
}

func TestANewConnectionMayStillSendItsRequest(t *testing.T) {
	inMemory(t, allProtocols, func(t *testing.T, r *rig) {
		early := r.start().connect()
		r.dial = func(context.Context, string, string) (net.Conn, error) { return early, nil }
		r.signal()
		pass(500 * time.Millisecond)
		r.client().post("/sleep?for=2s").want(t, 200, "slept")
		r.wantExit(2500 * time.Millisecond)
	})
}

func TestTheCeilingCutsAndReportsByRoute(t *testing.T) {
	inMemory(t, allProtocols, func(t *testing.T, r *rig) {
		causes := make(chan error, 2)
		r.handle("POST /users/{id}", func(_ http.ResponseWriter, req *http.Request) {
			_, _ = io.Copy(io.Discard, req.Body)
			<-req.Context().Done()
			if since := time.Since(r.signalled); since != ceiling {
				t.Errorf("a request's context ended %v after the signal, want %v", since, ceiling)
			}
			causes <- context.Cause(req.Context())
		})
		r.handle("/deaf", func(http.ResponseWriter, *http.Request) { time.Sleep(forever) })
		c := r.start().client()
		finishing := c.postLater("/sleep?for=8s")
		cut := []<-chan answer{c.postLater("/users/ann?token=hunter2"), c.postLater("/users/bob"), c.postLater("/deaf")}
		pass(0)
		r.signal()

		(<-finishing).want(t, 200, "slept")
		for _, later := range cut {
			if a := <-later; a.err == nil {
				t.Errorf("a request that was cut got status %d", a.status)
			}
		}
		const report = "3 request(s) cut: 2 on POST /users/{id}, 1 on /deaf"
		expect.Error(t, r.wait(), `server "web"`, report)
		r.wantTook(ceiling, ceiling+100*time.Millisecond)
		for _, err := range []error{r.err, <-causes, <-causes} {
			if !errors.Is(err, flush.ErrCeilingExceeded) {
				t.Errorf("got %v, want ErrCeilingExceeded", err)
			}
		}
		if len(r.log.Errors(report)) != 1 || len(r.log.Lines("hunter2"))+len(r.log.Lines("/users/ann")) > 0 {
			t.Errorf("want one report, without paths or queries, in:\n%s", &r.log)
		}
		pass(forever)
	})
}

// The close of its connection cancels a request too, with another cause.
func TestEveryCutRequestIsToldWhy(t *testing.T) {
	const requests = 20
	inMemory(t, []protocol{http1Plain}, func(t *testing.T, r *rig) {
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
			r.wire().send("GET / HTTP/1.1\r\nHost: server\r\n\r\n")
		}
		pass(0)
		r.signal()
		for range requests {
			if err := <-causes; !errors.Is(err, flush.ErrCeilingExceeded) {
				t.Fatalf("got %v, want ErrCeilingExceeded", err)
			}
		}
	})
}

func TestTheCeilingReportsRequestsWithoutAHandler(t *testing.T) {
	inMemory(t, []protocol{http1Plain}, func(t *testing.T, r *rig) {
		r.opts.Listener.(*memnet.Listener).Pipe = net.Pipe
		r.start()
		r.wire().send(requestStart)
		r.wire().send(requestStart + requestEnd) // and never reads
		r.wire().send("GET /hunter2 HTTP/1.1\r\nHost: server\r\n\r\n")
		r.signal()
		expect.Error(t, r.wait(), "3 request(s) cut: 1 on /sleep, 1 on a route not yet read, 1 on no route")
	})
}

// For this one redirect, the mux gives the request's path as the pattern.
func TestARedirectedConnectKeepsItsPathOutOfTheReport(t *testing.T) {
	inMemory(t, []protocol{http1Plain}, func(t *testing.T, r *rig) {
		r.opts.Listener.(*memnet.Listener).Pipe = net.Pipe
		r.handle("/tunnels/{token}/", say(""))
		r.start().wire().send("CONNECT /tunnels/hunter2 HTTP/1.1\r\nHost: server\r\n\r\n") // and never reads
		r.signal()
		expect.Error(t, r.wait(), "1 request(s) cut: 1 on no route")
	})
}

func TestTheReportListsTenRoutes(t *testing.T) {
	inMemory(t, []protocol{http1Plain}, func(t *testing.T, r *rig) {
		c := r.start().client()
		for i := range 13 {
			path := fmt.Sprintf("/%02d", i)
			r.handle(path, func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
			c.postLater(path)
		}
		pass(0)
		r.signal()
		expect.Error(t, r.wait(), "13 request(s) cut: 1 on /00, ", "1 on /09, 3 on other routes")
	})
}

func TestAHandlerIsAwaitedAfterItsClientHasLeft(t *testing.T) {
	inMemory(t, allProtocols, func(t *testing.T, r *rig) {
		r.handle("/", func(http.ResponseWriter, *http.Request) { time.Sleep(3 * time.Second) })
		ctx, leave := context.WithTimeout(t.Context(), time.Second)
		defer leave()
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url("/"), nil)
		expect.NoError(t, err)
		c := r.start().client()
		expect.Error(t, answerOf(c.RoundTrip(req)).err)
		pass(0)
		c.CloseIdleConnections()
		r.signal()
		r.wantExit(2 * time.Second)
	})
}

func TestAPanicKeepsTheCount(t *testing.T) {
	inMemory(t, allProtocols, func(t *testing.T, r *rig) {
		r.handle("/panic", func(http.ResponseWriter, *http.Request) {
			time.Sleep(time.Second)
			panic("no such order")
		})
		c := r.start().client()
		expect.Error(t, c.post("/panic").err)
		panicking, healthy := c.postLater("/panic"), c.postLater("/sleep?for=2s")
		pass(0)
		r.signal()
		expect.Error(t, (<-panicking).err)
		(<-healthy).want(t, 200, "slept")
		r.wantExit(2 * time.Second)
		if len(r.log.Errors("Handler panicked", "no such order", "drain_test.go")) != 2 {
			t.Errorf("want two panics with their stacks in:\n%s", &r.log)
		}
	})
}

func TestASlowReaderGetsTheWholeReply(t *testing.T) {
	body := strings.Repeat("0123456789abcdef", 16<<10)
	inMemory(t, allProtocols, func(t *testing.T, r *rig) {
		r.handle("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
		c := r.start().client()
		c.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 16 << 10}
		resp, err := c.open("/")
		expect.NoError(t, err)
		r.signal()
		resp.Body = slowBody{resp.Body, 4 << 10, 50 * time.Millisecond}
		answerOf(resp, nil).want(t, 200, body)
		expect.NoError(t, r.wait())
		r.wantTook(2*time.Second, ceiling)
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
	t.Setenv(window.DrainDelayVar, "3")
	for path, cut := range map[string]bool{"/sleep?for=1s": false, "/sleep?for=1h": true} {
		inMemory(t, allProtocols, func(t *testing.T, r *rig) {
			// A request's context belongs to its server's window, as a runnable's does to the manager's.
			outer := memoryRig(t, http1Plain)
			inWindow := make(chan context.Context, 1)
			outer.handle("/", func(_ http.ResponseWriter, req *http.Request) { inWindow <- req.Context() })
			outer.start().client().post("/").want(t, 200, "")

			r.startWith(context.WithCancel(context.WithoutCancel(<-inWindow)))
			later := r.client().postLater(path)
			pass(0)
			r.signal()
			if cut {
				expect.Error(t, (<-later).err)
				expect.Error(t, r.wait(), `server "web"`, "ceiling", "1 request(s) cut: 1 on /sleep")
				r.wantTook(ceiling, ceiling)
			} else {
				(<-later).want(t, 200, "slept")
				r.wantExit(time.Second)
			}
			outer.client().post("/sleep").want(t, 200, "slept")
		})
	}
}
