package httpdrain_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

func TestServerSentEventsSayGoodbye(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "2")
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.handle("/events", func(w http.ResponseWriter, req *http.Request) {
			fmt.Fprint(w, "data: hello\n\n")
			if err := http.NewResponseController(w).Flush(); err != nil {
				t.Error(err)
			}
			<-window.Stopping(req.Context())
			fmt.Fprintf(w, "data: goodbye after %v, context %v\n\n", time.Since(r.Signalled), req.Context().Err())
		})
		resp := r.start().Client().Open("/events")
		expect.NoError(t, resp.Err)
		webtest.Pass(time.Minute)
		r.Signal()
		resp.Answer().Want(t, 200, "data: hello\n\ndata: goodbye after 0s, context <nil>\n\n")
		r.WantExitAfterIdleClient(2 * time.Second)
	})
}

const upgradeRequest = "GET /chat HTTP/1.1\r\nHost: server\r\nConnection: Upgrade\r\nUpgrade: chat\r\n\r\n"

// chat hijacks the connection, and keeps it for a while after the signal.
func chat(t *testing.T, d time.Duration, run func(func())) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Connection", "Upgrade")
		w.WriteHeader(http.StatusSwitchingProtocols)
		c, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		run(func() {
			defer c.Close()
			<-window.Stopping(req.Context())
			time.Sleep(d)
			fmt.Fprint(c, "goodbye")
		})
	}
}

func TestHijackedConnectionsAreAwaited(t *testing.T) {
	for name, run := range map[string]func(func()){
		"in the handler": func(f func()) { f() },
		"handed on":      func(f func()) { go f() },
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
				r.handle("/chat", chat(t, 2*time.Second, run))
				w := r.start().Wire().Send(upgradeRequest)
				w.Answer().Want(t, 101, "")
				r.Signal()
				if said, _ := io.ReadAll(w.In); string(said) != "goodbye" {
					t.Errorf("read %q, want goodbye", said)
				}
				r.WantExit(2 * time.Second)
			})
		})
	}
}

func TestAnUpgradeDuringTheDelayKeepsItsHeader(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "2")
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		r.handle("/chat", chat(t, 0, func(f func()) { f() }))
		r.start().Signal()
		w := r.Wire().Send(upgradeRequest)
		resp, err := http.ReadResponse(w.In, nil)
		expect.NoError(t, err)
		defer resp.Body.Close()
		if got := resp.Header.Get("Connection"); got != "Upgrade" {
			t.Errorf("Connection: %q, want Upgrade", got)
		}
		w.AwaitClose()
	})
}

func TestTheWriterKeepsItsAbilities(t *testing.T) {
	inMemory(t, webtest.All, func(t *testing.T, r *rig) {
		r.handle("/", webtest.TellAbilities)
		r.start().Client().Post("/").Want(t, 200, r.Abilities())
	})
}

func TestAHandlersOwnDeadlineHoldsDuringTheDrain(t *testing.T) {
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		r.handle("/upload", func(w http.ResponseWriter, req *http.Request) {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(2 * time.Second))
			_, err := io.ReadAll(req.Body)
			fmt.Fprint(w, errors.Is(err, os.ErrDeadlineExceeded))
		})
		w := r.start().Wire().Send("POST /upload HTTP/1.1\r\nHost: server\r\nContent-Length: 5\r\n\r\nor")
		webtest.Pass(0)
		r.Signal()
		w.Answer().Want(t, 200, "true")
		r.WantExit(2 * time.Second)
	})
}

func TestReadFromWaitsForItsSourceToDecide(t *testing.T) {
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		source, upstream := io.Pipe()
		r.handle("/", func(w http.ResponseWriter, _ *http.Request) {
			if n, err := w.(io.ReaderFrom).ReadFrom(source); n != 4 || err != nil {
				t.Errorf("ReadFrom = %d, %v", n, err)
			}
		})
		later := r.start().Client().PostLater("/")
		webtest.Pass(0)
		r.Signal()
		fmt.Fprint(upstream, "late")
		upstream.Close()
		if !(<-later).Want(t, 200, "late").Close {
			t.Error("the reply kept its connection")
		}
	})
}

func TestAPanicAfterHijackClosesTheConnection(t *testing.T) {
	test := func(t *testing.T, r *rig) {
		r.handle("/chat", chat(t, 0, func(func()) { panic("no such room") }))
		w := r.start().Wire().Send(upgradeRequest)
		w.Answer().Want(t, 101, "")
		w.AwaitClose()
		r.Signal()
		expect.NoError(t, r.Wait())
	}
	inMemory(t, webtest.HTTP1Only, test)
	onLoopback(t, webtest.HTTP1Only, test)
}

func TestAHijackedSocketHasItsOwnTypeAndIsAwaited(t *testing.T) {
	test := func(t *testing.T, r *rig) {
		taken := make(chan net.Conn, 1)
		r.handle("/chat", func(w http.ResponseWriter, _ *http.Request) {
			c, _, err := w.(http.Hijacker).Hijack()
			expect.Equal(t, "the error", err, nil)
			taken <- c
		})
		w := r.start().Wire().Send(upgradeRequest)
		c := <-taken
		expect.Equal(t, "the type", fmt.Sprintf("%T", c), fmt.Sprintf("%T", w.Conn))
		r.Signal()
		select {
		case <-r.Done:
			t.Error("Start returned while a hijacked connection was open")
		case <-time.After(50 * time.Millisecond):
		}
		fmt.Fprint(c, "goodbye")
		c.Close()
		expect.NoError(t, r.Wait())
		expect.Equal(t, "the last words", string(expect.Must(io.ReadAll(w.In))), "goodbye")
	}
	onLoopback(t, webtest.HTTP1Only, test)
	onLoopback(t, []webtest.Protocol{webtest.HTTP1TLS}, func(t *testing.T, r *rig) { test(t, r.withTLSListener()) })
}

func TestClosedHijackedSocketsAreForgotten(t *testing.T) {
	onLoopback(t, plainOnly, func(t *testing.T, r *rig) {
		const sockets = 200
		var freed atomic.Int32
		returned := make(chan net.Conn)
		r.handle("/chat", func(w http.ResponseWriter, req *http.Request) {
			c, _, _ := w.(http.Hijacker).Hijack()
			runtime.AddCleanup(c.(*net.TCPConn), func(int) { freed.Add(1) }, 0)
			context.AfterFunc(req.Context(), func() { returned <- c })
		})
		r.start()
		for range sockets {
			w := r.Wire().Send(upgradeRequest)
			(<-returned).Close()
			w.Close()
		}
		expect.Eventually(t, "most sockets to be freed", func() bool { runtime.GC(); return freed.Load() > sockets/2 })
	})
}

func TestAHijackedConnectionThatWasHandedOnDoesNotFailTheStop(t *testing.T) {
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		r.handle("/chat", func(w http.ResponseWriter, _ *http.Request) {
			c, _, _ := w.(http.Hijacker).Hijack()
			go func() { _, _ = io.Copy(io.Discard, c) }() // Any error is an end.
		})
		w := r.start().Wire().Send(upgradeRequest)
		r.Signal()
		w.AwaitClose()
		expect.NoError(t, r.Wait())
		r.WantTook(readerPatience, webtest.Ceiling-time.Second) // Its bytes cannot be counted, so it gets all the time there is.
		expect.Equal(t, "log lines", len(r.Log.Lines("Closed a connection", "/chat")), 1)
	})
}

func TestAHandlerThatHoldsAHijackedConnectionIsCut(t *testing.T) {
	inMemory(t, webtest.HTTP1Only, func(t *testing.T, r *rig) {
		r.handle("/chat", chat(t, webtest.Forever, func(f func()) { f() }))
		w := r.start().Wire().Send(upgradeRequest)
		w.Answer().Want(t, 101, "")
		r.Signal()
		w.AwaitClose()
		expect.Error(t, r.Wait(), "1 request(s) cut: 1 on /chat")
		webtest.Pass(webtest.Forever)
	})
}

// datagrams gives one text for each read, and drops what does not fit.
type datagrams []string

func (d *datagrams) Read(p []byte) (int, error) {
	if len(*d) == 0 {
		return 0, io.EOF
	}
	n := copy(p, (*d)[0])
	*d = (*d)[1:]
	return n, nil
}

func TestACopyKeepsDatagramsWhole(t *testing.T) {
	test := func(t *testing.T, r *rig) {
		r.handle("/", func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.Copy(w, &datagrams{"first ", "second"}) // The client checks the result.
		})
		r.start().Client().Post("/").Want(t, 200, "first second")
	}
	inMemory(t, webtest.All, test)
	onLoopback(t, webtest.All, test)
}
