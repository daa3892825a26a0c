package httpdrain_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/webtest"
)

// http2Preface is the client's greeting and an empty SETTINGS frame.
const http2Preface = http2.ClientPreface + "\x00\x00\x00\x04\x00\x00\x00\x00\x00"

// frames is an HTTP/2 client that never closes first.
type frames struct {
	t testing.TB
	*http2.Framer
}

func (r *rig) frames() frames {
	w := r.Wire().Send(http2Preface)
	return frames{r.T, http2.NewFramer(w, w.In)}
}

func (f frames) get(stream uint32, path string) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for name, value := range map[string]string{":method": "GET", ":scheme": "http", ":authority": "server", ":path": path} {
		expect.NoError(f.t, encoder.WriteField(hpack.HeaderField{Name: name, Value: value, Sensitive: true}))
	}
	expect.NoError(f.t, f.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true}))
}

// transcript reads to the end, and returns when each reply ended and GOAWAY came.
func (f frames) transcript(since time.Time) map[string]time.Duration {
	events := map[string]time.Duration{}
	for {
		frame, err := f.ReadFrame()
		if err != nil {
			return events
		}
		switch frame := frame.(type) {
		case *http2.GoAwayFrame:
			events[fmt.Sprint("goaway ", frame.ErrCode, " after ", frame.LastStreamID)] = time.Since(since)
		case *http2.DataFrame:
			if frame.StreamEnded() {
				events[fmt.Sprint("reply ", frame.StreamID)] = time.Since(since)
			}
		}
	}
}

func TestHTTP2SendsGoAway(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "3")
	cases := []struct {
		name  string
		paths []string
		want  string
		exit  time.Duration
	}{
		{"unused, when the delay ends", nil, "map[goaway NO_ERROR after 0:3s]", 3 * time.Second},
		{"idle, when the delay ends", []string{"/sleep"}, "map[goaway NO_ERROR after 1:3s reply 1:0s]", 3 * time.Second},
		{"busy, when the delay ends", []string{"/sleep?for=5s"}, "map[goaway NO_ERROR after 1:3s reply 1:5s]", 5 * time.Second},
		{
			"with the first reply", []string{"/sleep?for=1s", "/sleep?for=4s"},
			"map[goaway NO_ERROR after 3:1s reply 1:1s reply 3:4s]", 4 * time.Second,
		},
	}
	for _, tc := range cases {
		t.Run(tc.name, func(t *testing.T) {
			inMemory(t, webtest.HTTP2Only, func(t *testing.T, r *rig) {
				f := r.start().frames()
				transcript := make(chan string)
				go func() { transcript <- fmt.Sprint(f.transcript(time.Now())) }()
				for i, path := range tc.paths {
					f.get(uint32(2*i+1), path)
				}
				webtest.Pass(0)
				r.Signal()
				if got := <-transcript; got != tc.want {
					t.Errorf("got %s, want %s", got, tc.want)
				}
				r.WantExit(tc.exit + webtest.AfterGoAway)
			})
		})
	}
}

func TestHTTP2WaitsForFlowControlAfterTheHandler(t *testing.T) {
	inMemory(t, webtest.HTTP2Only, func(t *testing.T, r *rig) {
		r.handle("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "buffered") })
		f := r.start().frames()
		transcript := make(chan map[string]time.Duration)
		go func() { transcript <- f.transcript(time.Now()) }()
		expect.NoError(t, f.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0}))
		f.get(1, "/")
		webtest.Pass(0)
		r.Signal()
		webtest.Pass(3 * time.Second)
		expect.NoError(t, f.WriteWindowUpdate(1, 100))
		if got := <-transcript; got["reply 1"] != 3*time.Second {
			t.Errorf("got %v, want the reply after 3s", got)
		}
		r.WantExit(3*time.Second + webtest.AfterGoAway)
	})
}

// behindAProxy posts through a reverse proxy for 2.4 s, from clients that take
// turns at the given interval, and returns how often the proxy reconnected. The
// signal comes after 200 ms, and the endpoint moves 1.5 s later.
func behindAProxy(t *testing.T, old *rig, clients int, interval time.Duration) int32 {
	next := newRig(webtest.InMemory(t, old.Protocol)).start()
	began := time.Now()
	var dials atomic.Int32
	c := old.start().NewClient(func(ctx context.Context, network, addr string) (net.Conn, error) {
		if dials.Add(1); time.Since(began) < 1700*time.Millisecond {
			return old.Dial(ctx, network, addr)
		}
		return next.Dial(ctx, network, addr)
	})
	defer c.CloseIdleConnections()
	proxy := &httputil.ReverseProxy{Transport: c, Rewrite: func(*httputil.ProxyRequest) {}}
	time.AfterFunc(200*time.Millisecond, old.Signal)

	// A request takes a moment less than its turn, so that no two things happen at once.
	url := c.URL(fmt.Sprint("/sleep?for=", time.Duration(clients)*interval-time.Millisecond))
	var requests sync.WaitGroup
	for ; time.Since(began) < 2400*time.Millisecond; time.Sleep(interval) {
		requests.Go(func() {
			reply := httptest.NewRecorder()
			proxy.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, url, strings.NewReader("order")))
			expect.Equal(t, "the answer", reply.Body.String(), "slept")
		})
	}
	requests.Wait()
	expect.NoError(t, old.Wait())
	return dials.Load() - 1
}

// A GOAWAY refuses the requests that cross it, and a proxy cannot send them again.
// So each one counts, and net/http alone sends one.
func TestABusyHTTP2ClientIsSentAwayOnce(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "2")
	inMemory(t, webtest.HTTP2Only, func(t *testing.T, r *rig) {
		expect.Equal(t, "reconnects", behindAProxy(t, r, 32, 17*time.Millisecond), 1)
	})
}

func TestABurstAfterTheSignalMeetsNoGoAway(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "2")
	for requests, want := range map[uint32]string{1: "goaway NO_ERROR after 1", 8: "goaway NO_ERROR after 15"} {
		t.Run(fmt.Sprint(requests, " requests"), func(t *testing.T) {
			inMemory(t, webtest.HTTP2Only, func(t *testing.T, r *rig) {
				f := r.start().frames()
				transcript := make(chan map[string]time.Duration)
				go func() { transcript <- f.transcript(time.Now()) }()
				webtest.Pass(0)
				r.Signal()
				for i := range requests {
					f.get(2*i+1, "/sleep")
					webtest.Pass(time.Millisecond)
				}
				got := <-transcript
				at, sent := got[want]
				if quiet := requests == 1; !sent || len(got) != int(requests)+1 || quiet != (at < time.Second) {
					t.Errorf("got %v, want every reply and %q, early only for a lone request", got, want)
				}
			})
		})
	}
}

func TestTheGoAwayWaitsForTheEndOfABurst(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "2")
	inMemory(t, webtest.HTTP2Only, func(t *testing.T, r *rig) {
		f := r.start().frames()
		transcript := make(chan map[string]time.Duration)
		go func() { transcript <- f.transcript(time.Now()) }()
		f.get(1, "/sleep")
		webtest.Pass(0)
		r.Signal()
		webtest.Pass(2*time.Second - 9500*time.Microsecond)
		for stream := uint32(3); stream <= 41; stream += 2 { // The delay ends halfway.
			f.get(stream, "/sleep")
			webtest.Pass(time.Millisecond)
		}
		if got := <-transcript; got["goaway NO_ERROR after 41"] == 0 || len(got) != 22 {
			t.Errorf("got %v, want 21 replies and then the GOAWAY", got)
		}
	})
}

// A server that is short of CPU sends its GOAWAY late. Here a second listener has
// the same effect, because it puts Shutdown off.
func TestAnHTTP2ConnectionInUseOutlastsALateGoAway(t *testing.T) {
	inMemory(t, webtest.HTTP2Only, func(t *testing.T, r *rig) {
		r.handle("/stream", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusOK)
			time.Sleep(100 * time.Millisecond)
			fmt.Fprint(w, "streamed")
		})
		other := newRig(webtest.InMemory(t, r.Protocol))
		other.srv = r.srv
		other.start()
		f := r.start().frames()
		transcript := make(chan map[string]time.Duration)
		go func() { transcript <- f.transcript(time.Now()) }()
		f.get(1, "/sleep")
		f.get(3, "/stream")
		webtest.Pass(0)
		r.Signal()
		webtest.Pass(300 * time.Millisecond)
		f.get(5, "/sleep")
		expect.Equal(t, "the frames", fmt.Sprint(<-transcript), "map[goaway NO_ERROR after 5:300ms reply 1:0s reply 3:100ms reply 5:300ms]")
		r.WantExit(300*time.Millisecond + webtest.AfterGoAway)
	})
}

func TestAQuietHTTP2ClientThatComesBackIsSentAwayOnceASecond(t *testing.T) {
	t.Setenv(budget.DrainDelayVar, "2")
	inMemory(t, webtest.HTTP2Only, func(t *testing.T, r *rig) {
		// That is at the signal, a second later, and when the delay ends.
		expect.Equal(t, "reconnects", behindAProxy(t, r, 1, 107*time.Millisecond), 3)
	})
}

func TestAnIdleHTTP2ClientOfATLSListenerIsNoOverrun(t *testing.T) {
	t.Setenv(budget.GracePeriodVar, "1")
	inMemory(t, []webtest.Protocol{webtest.HTTP2TLS}, func(t *testing.T, r *rig) {
		f := r.withTLSListener().start().frames()
		transcript := make(chan string)
		go func() { transcript <- fmt.Sprint(f.transcript(time.Now())) }()
		f.get(1, "/sleep")
		webtest.Pass(0)
		r.Signal()
		expect.Equal(t, "the frames", <-transcript, "map[goaway NO_ERROR after 1:0s reply 1:0s]")
		expect.NoError(t, r.Wait())
	})
}
