package webhookserver_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/window"
	"github.com/lastcall-k8s/lastcall/webhookserver"
)

func TestServerSentEventsSayGoodbye(t *testing.T) {
	t.Setenv(window.DrainDelayVar, "2")
	inMemory(t, allProtocols, func(t *testing.T, r *rig) {
		r.start().Register("/events", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			fmt.Fprint(w, "data: hello\n\n")
			if err := http.NewResponseController(w).Flush(); err != nil {
				t.Error(err)
			}
			<-webhookserver.Stopping(req.Context())
			fmt.Fprintf(w, "data: goodbye after %v, context %v\n\n", time.Since(r.signalled), req.Context().Err())
		}))
		resp, err := r.client().open("/events")
		expect.NoError(t, err)
		pass(time.Minute)
		r.signal()
		answerOf(resp, nil).want(t, 200, "data: hello\n\ndata: goodbye after 0s, context <nil>\n\n")
		r.wantExit(2 * time.Second)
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
			<-webhookserver.Stopping(req.Context())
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
			inMemory(t, http1Only, func(t *testing.T, r *rig) {
				r.handle("/chat", chat(t, 2*time.Second, run))
				w := r.start().wire().send(upgradeRequest)
				w.answer().want(t, 101, "")
				r.signal()
				if said, _ := io.ReadAll(w.in); string(said) != "goodbye" {
					t.Errorf("read %q, want goodbye", said)
				}
				r.wantExit(2 * time.Second)
			})
			inMemory(t, http1Only, func(t *testing.T, r *rig) {
				r.handle("/chat", chat(t, forever, run))
				w := r.start().wire().send(upgradeRequest)
				w.answer().want(t, 101, "")
				r.signal()
				if took := w.awaitClose(); took != ceiling {
					t.Errorf("closed after %v, want %v", took, ceiling)
				}
				expect.Error(t, r.wait(), "1 request(s) cut: 1 on /chat")
				pass(forever)
			})
		})
	}
}

func TestAnUpgradeDuringTheDelayKeepsItsHeader(t *testing.T) {
	t.Setenv(window.DrainDelayVar, "2")
	inMemory(t, http1Only, func(t *testing.T, r *rig) {
		r.handle("/chat", chat(t, 0, func(f func()) { f() }))
		r.start().signal()
		w := r.wire().send(upgradeRequest)
		resp, err := http.ReadResponse(w.in, nil)
		expect.NoError(t, err)
		defer resp.Body.Close()
		if got := resp.Header.Get("Connection"); got != "Upgrade" {
			t.Errorf("Connection: %q, want Upgrade", got)
		}
		w.awaitClose()
	})
}

func TestTheWriterKeepsItsAbilities(t *testing.T) {
	inMemory(t, allProtocols, func(t *testing.T, r *rig) {
		handler := func(w http.ResponseWriter, req *http.Request) {
			_, flusher := w.(http.Flusher)
			_, notifier := w.(interface{ CloseNotify() <-chan bool })
			_, hijacker := w.(http.Hijacker)
			_, readerFrom := w.(io.ReaderFrom)
			_, pusher := w.(http.Pusher)
			control, soon := http.NewResponseController(w), time.Now().Add(time.Second)
			err := errors.Join(control.SetReadDeadline(soon), control.SetWriteDeadline(soon), control.EnableFullDuplex())
			fmt.Fprint(w, req.ProtoMajor == 2, req.TLS != nil, flusher, notifier, hijacker, readerFrom, pusher, err)
		}
		r.handle("/direct", handler)
		r.Register("/registered", http.HandlerFunc(handler))
		want := fmt.Sprint(r.http2, r.tls, true, true, !r.http2, !r.http2, r.http2, nil)
		r.start().client().post("/direct").want(t, 200, want)
		r.client().post("/registered").want(t, 200, want)
	})
}

func TestAHandlersOwnDeadlineHoldsDuringTheDrain(t *testing.T) {
	inMemory(t, http1Only, func(t *testing.T, r *rig) {
		r.handle("/upload", func(w http.ResponseWriter, req *http.Request) {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(2 * time.Second))
			_, err := io.ReadAll(req.Body)
			fmt.Fprint(w, errors.Is(err, os.ErrDeadlineExceeded))
		})
		w := r.start().wire().send("POST /upload HTTP/1.1\r\nHost: server\r\nContent-Length: 5\r\n\r\nor")
		pass(0)
		r.signal()
		w.answer().want(t, 200, "true")
		r.wantExit(2 * time.Second)
	})
}

func TestReadFromWaitsForItsSourceToDecide(t *testing.T) {
	inMemory(t, http1Only, func(t *testing.T, r *rig) {
		source, upstream := io.Pipe()
		r.handle("/", func(w http.ResponseWriter, _ *http.Request) {
			if n, err := w.(io.ReaderFrom).ReadFrom(source); n != 4 || err != nil {
				t.Errorf("ReadFrom = %d, %v", n, err)
			}
		})
		later := r.start().client().postLater("/")
		pass(0)
		r.signal()
		fmt.Fprint(upstream, "late")
		upstream.Close()
		if !(<-later).want(t, 200, "late").close {
			t.Error("the reply kept its connection")
		}
	})
}
