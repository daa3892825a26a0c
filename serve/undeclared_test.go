package serve_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/serve"
)

// stopsAfter sends the signal, and checks that Run returns nil within 100 ms after want.
func (s *service) stopsAfter(t *testing.T, want time.Duration) {
	t.Helper()
	took, err := s.stop()
	if err != nil || took < want || took > want+100*time.Millisecond {
		t.Errorf("Run returned %v after %s, want nil after %s\n%s", err, took, want, &s.log)
	}
}

func (s *service) isClean(t *testing.T, want bool) {
	t.Helper()
	expect.Equal(t, "a clean summary", len(s.log.Lines("Shutdown summary", `"clean"=true`)) == 1, want)
}

// afterRequests starts a service whose handler calls f, and sends it n requests.
func afterRequests(t *testing.T, n int, f func(*http.Request), more ...serve.Runnable) *service {
	web, _, get := inMemory(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f(r)
		w.WriteHeader(http.StatusAccepted)
	}))
	s := startService(t, serve.Options{GracePeriod: time.Minute}, append(more, web)...)
	for range n {
		expect.Equal(t, "status", get(), http.StatusAccepted)
	}
	return s
}

// receiverClient returns a client whose server runs outside any shutdown, and takes d.
func receiverClient(t *testing.T, d time.Duration, arrived *atomic.Int32) *http.Client {
	listener := memnet.Listen()
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		time.Sleep(d)
		arrived.Add(1)
	})}
	go server.Serve(listener) //nolint:errcheck // It ends with the test.
	client := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := listener.DialContext(ctx, network, address)
		return countingConn{conn}, err
	}}}
	t.Cleanup(func() { client.CloseIdleConnections(); server.Close() })
	return client
}

// countingConn puts a function of the program on the stack of net/http's pool.
type countingConn struct{ net.Conn }

//go:noinline
func (c countingConn) Read(p []byte) (int, error) { return c.Conn.Read(p) }

func TestTheDrainWaitsForWhatARequestLeaves(t *testing.T) {
	for name, start := range map[string]func(func()){
		"a go statement": func(f func()) { go f() },
		"errgroup":       func(f func()) { new(errgroup.Group).Go(func() error { f(); return nil }) },
		"WaitGroup.Go":   func(f func()) { new(sync.WaitGroup).Go(f) },
		"a grandchild":   func(f func()) { go func() { go f() }() },
		"inside flush.Go": func(f func()) {
			flush.Go(context.Background(), "foreign", func(context.Context) error { f(); return nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sink := &flushtest.Sink[string]{}
				alerts := newAlerts(sink)
				s := afterRequests(t, 20, func(*http.Request) {
					start(func() {
						time.Sleep(8 * time.Second)
						expect.NoError(t, alerts.Send("late"))
					})
				}, alerts)
				s.stopsAfter(t, 8*time.Second)
				expect.Equal(t, "delivered", len(sink.Values()), 20)
				s.isClean(t, true)
			})
		})
	}
}

func TestAGoroutineThatHasNotBegunIsAwaited(t *testing.T) {
	for range 50 {
		synctest.Test(t, func(t *testing.T) {
			var done atomic.Int32
			s := startService(t, serve.Options{}, loop(func(ctx context.Context) error {
				<-ctx.Done()
				for range 100 {
					new(errgroup.Group).Go(func() error { time.Sleep(time.Millisecond); done.Add(1); return nil })
				}
				return nil
			}))
			s.stopsAfter(t, time.Millisecond)
			expect.Equal(t, "finished", done.Load(), 100)
		})
	}
}

func TestACallWithNoFunctionOfTheProgramIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var arrived atomic.Int32
		client := receiverClient(t, 3*time.Second, &arrived)
		s := afterRequests(t, 20, func(*http.Request) {
			go client.Get("http://receiver.invalid/") //nolint:errcheck // That is the habit under test.
		})
		s.stopsAfter(t, 3*time.Second)
		expect.Equal(t, "arrived", arrived.Load(), 20)
	})
}

func TestTheDrainWaitsForWhatAGRPCCallLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, call := grpcInMemory(t, func(context.Context) error {
			go func() { time.Sleep(4 * time.Second) }()
			return nil
		})
		expect.NoError(t, call())
		s.stopsAfter(t, 4*time.Second)
	})
}

type noDatabase struct{}

func (noDatabase) Connect(context.Context) (driver.Conn, error) { return nil, errCommit }
func (noDatabase) Driver() driver.Driver                        { return nil }

func TestPoolsAndQueuesAreNoWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var arrived atomic.Int32
		client := receiverClient(t, 0, &arrived)
		stuck := newAlerts(flush.SinkFunc[string](func(context.Context, []flush.Item[string]) (int, error) {
			time.Sleep(5 * time.Second)
			return 1, nil
		}))
		var drained time.Time
		s := afterRequests(t, 1, func(*http.Request) {
			db := sql.OpenDB(noDatabase{})
			t.Cleanup(func() { db.Close() })
			expect.NoError(t, errors.Join(expect.Must(client.Get("http://receiver.invalid/")).Body.Close(), stuck.Send("slow"))) //nolint:bodyclose // It is closed.
		}, stuck, hook("after", flush.AfterDrain(flush.ShutdownFunc(func(context.Context) error { drained = time.Now(); return nil })).OnShutdown))
		began := time.Now()
		s.stopsAfter(t, 5*time.Second)
		expect.Equal(t, "the drain took", drained.Sub(began).Truncate(100*time.Millisecond), 0)
		s.isClean(t, true)
	})
}

func forever(ctx context.Context) { <-ctx.Done() }

func TestWhatNeverEndsIsNamed(t *testing.T) {
	for name, tc := range map[string]struct {
		start func(t *testing.T, leave func()) *service
		took  time.Duration
	}{
		"after a request": {func(t *testing.T, leave func()) *service {
			return afterRequests(t, 1, func(*http.Request) { leave() })
		}, 13 * time.Second},
		"after a loop that returned early": {func(t *testing.T, leave func()) *service {
			return startService(t, serve.Options{}, loop(func(context.Context) error { leave(); return nil }))
		}, time.Second},
		"but never past the cut": {func(t *testing.T, leave func()) *service {
			web, _, get := inMemory(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { leave() }))
			defer get()
			return startService(t, serve.Options{}, web)
		}, 9 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := tc.start(t, func() {
					go forever(t.Context())
					go forever(t.Context())
					go func() { time.Sleep(3 * time.Second) }() // Its end gives the others more time.
				})
				s.stopsAfter(t, tc.took)
				s.reports(t, `{"lastcall":1,"outcome":"finished"`, `"unprotected":[{"kind":"goroutine","name":"serve_test.forever","count":2}`)
				s.isClean(t, false)
				expect.Equal(t, "lines", len(s.log.Lines("serve_test.forever", "undeclared_test.go:", "flush.Go")), 1)

				// The next shutdown of the process has nothing to do with them.
				afterRequests(t, 1, func(*http.Request) {}).stopsAfter(t, 0)
				time.Sleep(time.Minute)
			})
		})
	}
}

func TestALoopsGoroutinesAreAwaitedWhileTheyKeepEnding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t, serve.Options{}, loop(func(ctx context.Context) error {
			for i := range time.Duration(5) {
				go func() { <-ctx.Done(); time.Sleep((i + 1) * 800 * time.Millisecond) }()
			}
			return nil
		}))
		s.stopsAfter(t, 4*time.Second)
		s.isClean(t, true)
		expect.Equal(t, "lines about the loop", len(s.log.Lines("returned before the signal", "TestALoopsGoroutines")), 1)
	})
}

func TestAPoolIsAwaitedWhileItsGoroutinesKeepEnding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := afterRequests(t, 1, func(*http.Request) {
			go func() {
				var pool errgroup.Group
				pool.SetLimit(4)
				for range 100 {
					pool.Go(func() error { time.Sleep(time.Second); return nil })
				}
				expect.NoError(t, pool.Wait())
			}()
		})
		s.stopsAfter(t, 25*time.Second)
		s.isClean(t, true)
	})
}

func TestAfterFuncAndWhatAHookLeavesAreAwaited(t *testing.T) {
	cleanUp := func() { time.Sleep(500 * time.Millisecond) }
	afterFunc := loop(func(ctx context.Context) error { context.AfterFunc(ctx, cleanUp); return nil })
	for _, part := range []serve.Runnable{afterFunc, serve.Backend(afterFunc), hook("careless", func(context.Context) error { go cleanUp(); return nil })} {
		synctest.Test(t, func(t *testing.T) {
			startService(t, serve.Options{}, part).stopsAfter(t, 500*time.Millisecond)
		})
	}
}

func TestAFailedGoroutineIsInTheReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := afterRequests(t, 3, func(r *http.Request) {
			flush.Go(r.Context(), "notify", func(context.Context) error { time.Sleep(time.Second); return errCommit })
		})
		s.stopsAfter(t, time.Second)
		s.reports(t, `{"lastcall":1,"outcome":"failed"`, `{"name":"notify","kind":"goroutine","outcome":"failed","duration":"1s","detail":"3 failed"}`)
		s.isClean(t, false)
	})
}

func TestAGoroutineThatOverrunsShowsItsStack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := afterRequests(t, 1, func(r *http.Request) { flush.Go(r.Context(), `a "name"`, deaf) })
		_, err := s.stop()
		expect.Error(t, err, "1 still running")
		expect.Equal(t, "lines with the stack", len(s.log.Errors("overran", "serve_test.deaf")), 1)
		expect.Equal(t, "it is named twice", strings.Contains(s.log.String(), "will be lost"), false)
		time.Sleep(time.Hour)
	})
}
