package serve_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/dirstore"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/serve"
)

var errCommit = errors.New("commit failed")

// loop is a runnable without a name.
type loop func(context.Context) error

func (l loop) Start(ctx context.Context) error { return l(ctx) }

func hook(name string, f flush.ShutdownFunc) serve.Runnable { return flush.NewRunnable(name, f) }

// service is one call of Run.
type service struct {
	log        logtest.Log
	reportPath string
	signal     context.CancelFunc
	done       chan error
}

func startService(t *testing.T, opts serve.Options, parts ...serve.Runnable) *service {
	s := &service{reportPath: filepath.Join(t.TempDir(), "report"), done: make(chan error, 1)}
	t.Setenv("LASTCALL_TERMINATION_LOG", s.reportPath)
	ctx, signal := context.WithCancel(t.Context())
	s.signal, opts.Logger = signal, s.log.Logger()
	go func() { s.done <- serve.Run(ctx, opts, parts...) }()
	return s
}

// stop sends the signal, on a fake clock, and returns how long Run then took.
func (s *service) stop() (time.Duration, error) {
	synctest.Wait()
	began := time.Now()
	s.signal()
	err := <-s.done
	return time.Since(began), err
}

func (s *service) reports(t *testing.T, parts ...string) {
	t.Helper()
	expect.Error(t, errors.New(string(expect.Must(os.ReadFile(s.reportPath)))), parts...)
}

// inMemory returns a server named "web" with one handler, and a way to call it.
func inMemory(handler http.Handler) (*serve.Server, *memnet.Listener, func() (status int)) {
	listener := memnet.Listen()
	client := http.Client{Transport: &http.Transport{DialContext: listener.DialContext, DisableKeepAlives: true}}
	return serve.HTTP("web", &http.Server{Handler: handler}, listener), listener, func() int {
		resp, err := client.Get("http://service.invalid/")
		if err != nil {
			return 0
		}
		defer resp.Body.Close()
		return resp.StatusCode
	}
}

func newAlerts(sink flush.Sink[string]) *flush.Queue[string] {
	return expect.Must(flush.NewQueue("alerts", sink, flush.QueueOptions{}))
}

func TestRunFollowsTheDiagram(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, steps := time.Now(), make(chan string, 10)
		step := func(name string, d time.Duration) flush.ShutdownFunc {
			return func(ctx context.Context) error {
				err := sleep.For(ctx, d)
				steps <- fmt.Sprint(name, " ", time.Since(began))
				return err
			}
		}
		alerts := newAlerts(flush.SinkFunc[string](func(ctx context.Context, _ []flush.Item[string]) (int, error) {
			return 1, step("delivered", time.Second)(ctx)
		}))
		web, _, get := inMemory(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			flush.Go(r.Context(), "notify", step("goroutine", 3*time.Second))
		}))
		s := startService(t, serve.Options{DrainDelay: new(2 * time.Second)},
			flush.NewRunnable("pool", flush.AfterFlush(step("AfterFlush", time.Second))), alerts, web,
			hook("tracer", flush.AfterDrain(flush.ShutdownFunc(func(ctx context.Context) error {
				return errors.Join(step("AfterDrain", time.Second)(ctx), alerts.Send("last"))
			})).OnShutdown),
			hook("cleanup", step("hook", 500*time.Millisecond)),
			loop(func(ctx context.Context) error {
				<-ctx.Done()
				return step("loop", 3*time.Second)(context.WithoutCancel(ctx))
			}))
		time.AfterFunc(time.Second, func() { expect.Equal(t, "a request during the delay", get(), http.StatusOK) })

		took, err := s.stop()
		expect.NoError(t, err)
		close(steps)
		var got []string
		for step := range steps {
			got = append(got, step)
		}
		expect.Equal(t, "steps", strings.Join(got, ", "), "hook 500ms, loop 3s, goroutine 4s, AfterDrain 5s, delivered 6s, AfterFlush 7s")
		expect.Equal(t, "took", took, 7*time.Second)
		s.reports(t, `"outcome":"finished","gracePeriod":"10s"`, `{"name":"pool","kind":"hook","outcome":"finished","duration":"7s"}`)
		expect.Equal(t, "entries for the pool", strings.Count(string(expect.Must(os.ReadFile(s.reportPath))), `"pool"`), 1)
	})
}

func TestRunNamesWhatOverran(t *testing.T) {
	for grace, guessed := range map[time.Duration]bool{0: true, 10 * time.Second: false} {
		synctest.Test(t, func(t *testing.T) {
			s := startService(t, serve.Options{GracePeriod: grace}, loop(deaf))
			took, err := s.stop()
			expect.Error(t, err, `runnable "serve_test.deaf" did not finish within 9s`)
			expect.Equal(t, "the error matches", errors.Is(err, flush.ErrCeilingExceeded) && errors.Is(err, context.DeadlineExceeded), true)
			expect.Equal(t, "it speaks of a guess", strings.Contains(err.Error(), "10s was a guess: set LASTCALL_GRACE_PERIOD"), guessed)
			expect.Equal(t, "it returned in time", took <= 9100*time.Millisecond, true)
			s.reports(t, `"outcome":"overran"`)
			time.Sleep(time.Hour)
		})
	}
}

func deaf(context.Context) error { time.Sleep(time.Hour); return nil }

// aggregate is like Kubernetes' type of that name, which has no Unwrap.
type aggregate []error

func (a aggregate) Error() string        { return errors.Join(a...).Error() }
func (a aggregate) Errors() []error      { return a }
func (a aggregate) Is(target error) bool { return errors.Is(errors.Join(a...), target) }

func TestWhatALoopReturnsAfterTheSignal(t *testing.T) {
	canceled := context.Canceled
	for name, tc := range map[string]struct {
		err     error
		outcome string
	}{
		"its context's error":        {fmt.Errorf("polling: %w", canceled), "finished"},
		"the same as text":           {errors.New("rpc error: code = Canceled desc = context canceled"), "interrupted"},
		"a wait that was stopped":    {errors.New("checkpoint not committed: timed out waiting for the condition"), "interrupted"},
		"a closed HTTP server":       {fmt.Errorf("serving: %w", http.ErrServerClosed), "finished"},
		"a closed listener":          {&net.OpError{Op: "accept", Err: net.ErrClosed}, "finished"},
		"several of those":           {errors.Join(canceled, aggregate{http.ErrServerClosed}), "finished"},
		"a failure":                  {errCommit, "failed"},
		"a failure beside one":       {errors.Join(canceled, errCommit), "failed"},
		"the same, wrapped":          {fmt.Errorf("stopping: %w", errors.Join(errCommit, canceled)), "failed"},
		"the same in an aggregate":   {aggregate{errCommit, canceled}, "failed"},
		"a write to a closed socket": {&net.OpError{Op: "write", Err: net.ErrClosed}, "failed"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := startService(t, serve.Options{}, loop(func(ctx context.Context) error { <-ctx.Done(); return tc.err }))
				if _, err := s.stop(); tc.outcome == "failed" {
					expect.Error(t, err, tc.err.Error())
					s.reports(t, `"outcome":"failed"`)
				} else {
					expect.NoError(t, err)
					s.reports(t, `{"lastcall":1,"outcome":"finished"`, `"kind":"runnable","outcome":"`+tc.outcome)
					expect.Equal(t, "it is logged", len(s.log.Lines("counts as a normal stop")) == 1, tc.outcome == "interrupted")
				}
			})
		})
	}
}

func TestAListenerThatIsClosedUnderTheServer(t *testing.T) {
	for _, runHooks := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			ran := false
			web, listener, _ := inMemory(http.NotFoundHandler())
			s := startService(t, serve.Options{RunHooksOnFailure: runHooks}, web,
				hook("cleanup", func(context.Context) error { ran = true; return nil }))
			synctest.Wait()
			listener.Close()
			expect.Error(t, <-s.done, `server "web"`, "closed")
			expect.Equal(t, "the hook ran", ran, runHooks)
			s.reports(t, `{"name":"web","kind":"server","outcome":"failed"`)
		})
	}
}

func TestABadStartServesNothing(t *testing.T) {
	taken := expect.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	for want, tc := range map[string]struct {
		opts     serve.Options
		variable string
		part     serve.Runnable
	}{
		"part 4 of 4 is nil":             {part: (*serve.Server)(nil)},
		"address already in use":         {part: serve.HTTP("second", &http.Server{Addr: taken.Addr().String()}, nil)},
		"the name is empty":              {part: serve.HTTP(" ", &http.Server{}, memnet.Listen())},
		"the gRPC server is nil":         {part: serve.GRPC("rpc", nil, taken)},
		"state is nil":                   {part: flush.NewRunnable("pool", flush.AfterFlush(nil))},
		"option GracePeriod is negative": {opts: serve.Options{GracePeriod: -1}, part: loop(deaf)},
		`LASTCALL_DRAIN_DELAY: "soon"`:   {variable: "soon", part: loop(deaf)},
	} {
		t.Run(want, func(t *testing.T) {
			t.Setenv("LASTCALL_DRAIN_DELAY", tc.variable)
			web, _, get := inMemory(http.NotFoundHandler())
			mustNotRun := func(context.Context) error { t.Error("a part ran"); return nil }
			s := startService(t, tc.opts, web, loop(mustNotRun), hook("cleanup", mustNotRun), tc.part)
			expect.Error(t, <-s.done, want)
			expect.Equal(t, "lines about serving", len(s.log.Lines("Serving")), 0)
			expect.Equal(t, "the answer", get(), 0)
			s.reports(t, `"outcome":"failed"`)
		})
	}
}

func TestReadiness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		web, _, get := inMemory(serve.Readiness())
		elsewhere := func() int {
			recorder := httptest.NewRecorder()
			serve.Readiness().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/", nil))
			return recorder.Code
		}
		s := startService(t, serve.Options{DrainDelay: new(time.Second)}, web, web)
		expect.Equal(t, "before the signal", [2]int{get(), elsewhere()}, [2]int{200, 200})
		s.signal()
		expect.Equal(t, "after it", [2]int{get(), elsewhere()}, [2]int{503, 503})
		expect.NoError(t, <-s.done)
	})
}

func TestAQueueWithoutALoggerUsesThatOfRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		alerts := newAlerts(flush.SinkFunc[string](func(context.Context, []flush.Item[string]) (int, error) {
			return 0, flush.Permanent(errCommit)
		}))
		s := startService(t, serve.Options{}, alerts)
		synctest.Wait()
		expect.NoError(t, alerts.Send("bad"))
		time.Sleep(time.Minute)
		expect.Equal(t, "lines before the signal", len(s.log.Errors("Message rejected", "alerts")), 1)
		_, err := s.stop()
		expect.NoError(t, err)
	})
}

func TestRunWithAContextThatHasEndedStartsEveryPart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran atomic.Int64
		count := func(context.Context) error { ran.Add(1); return nil }
		parts := append(slices.Repeat([]serve.Runnable{loop(count)}, 2000), hook("cleanup", count))
		ctx, signal := context.WithCancel(t.Context())
		signal()
		expect.NoError(t, serve.Run(ctx, serve.Options{Logger: new(logtest.Log).Logger()}, parts...))
		expect.Equal(t, "parts that ran", int(ran.Load()), len(parts))
	})
}

func TestARunInsideAnotherLeavesTheReportToIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := loop(func(ctx context.Context) error {
			return serve.Run(ctx, serve.Options{}, hook("inner", func(context.Context) error { return nil }))
		})
		s := startService(t, serve.Options{}, inner, hook("slow", func(ctx context.Context) error { return sleep.For(ctx, 5*time.Second) }))
		synctest.Wait()
		s.signal()
		time.Sleep(time.Second)
		s.reports(t, `"outcome":"shutting down"`) // A kill now must not read as a clean stop.
		expect.Equal(t, "summaries of the inner Run", len(s.log.Lines("Shutdown summary", "hook inner: finished")), 1)
		expect.NoError(t, <-s.done)
	})
}

// stuckListener never returns from Close, as one that waits for its connections may not.
type stuckListener struct {
	net.Listener
	testEnded <-chan struct{}
}

func (l stuckListener) Close() error {
	defer func() { <-l.testEnded }()
	return l.Listener.Close()
}

// idleGRPC serves nothing, and leaves its listener alone.
type idleGRPC chan struct{}

func (g idleGRPC) Serve(net.Listener) error { <-g; return nil }
func (g idleGRPC) GracefulStop()            { close(g) }
func (idleGRPC) Stop()                      {}

// The clock is real, because a fake one stands still while a goroutine waits for a lock.
func TestRunDoesNotWaitForACloseThatHangs(t *testing.T) {
	rpc := serve.GRPC("rpc", make(idleGRPC), stuckListener{memnet.Listen(), t.Context().Done()})
	s := startService(t, serve.Options{GracePeriod: 100 * time.Millisecond}, rpc)
	s.signal()
	select {
	case err := <-s.done:
		expect.Error(t, err, `server "rpc" did not finish`)
	case <-time.After(10 * time.Second):
		t.Error("Run has not returned")
	}
}

func TestRunEndsAtTheCeilingWhenTheLogHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, signal := context.WithCancel(t.Context())
		log := funcr.New(func(string, string) {
			if ctx.Err() != nil {
				<-t.Context().Done()
			}
		}, funcr.Options{})
		down := &flushtest.Sink[string]{}
		down.SetError(errCommit)
		alerts, forgotten := newAlerts(down), newAlerts(down)
		expect.NoError(t, errors.Join(alerts.Send("lost"), forgotten.Send("lost")))
		t.Cleanup(func() { _ = forgotten.OnShutdown(ctx) })
		web, _, _ := inMemory(http.NotFoundHandler())

		time.AfterFunc(time.Second, signal)
		began := time.Now()
		err := serve.Run(ctx, serve.Options{Logger: log}, web, alerts)
		expect.Equal(t, "it returned in time", time.Since(began) <= 10100*time.Millisecond, true)
		expect.Error(t, err, "alerts", "abandoned")
		expect.Equal(t, "the server is blamed", strings.Contains(err.Error(), "web"), false)
	})
}

func TestWhatAClosedQueueRefusesIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		alerts := newAlerts(&flushtest.Sink[string]{})
		s := startService(t, serve.Options{}, alerts, flush.NewRunnable("pool", flush.AfterFlush(flush.ShutdownFunc(func(context.Context) error {
			expect.Equal(t, "refused", errors.Is(alerts.Send("late"), flush.ErrClosed), true)
			return nil
		}))))
		_, err := s.stop()
		expect.NoError(t, err)
		s.reports(t, `{"name":"alerts","accepted":0,"delivered":0,"refused":1}`)
	})
}

// fullStore takes nothing.
type fullStore struct{ flush.Store }

func (fullStore) Put(context.Context, string, string, []byte) error { return errCommit }

func TestAForgottenQueueThatCouldNotParkChangesTheReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down := &flushtest.Sink[string]{}
		down.SetError(errCommit)
		store := fullStore{expect.Must(dirstore.New(t.TempDir()))}
		forgotten := expect.Must(flush.NewQueue("alerts", down, flush.QueueOptions{Store: store}))
		expect.NoError(t, forgotten.Send("lost"))
		// The shutdown is so long that no time is left to save.
		s := startService(t, serve.Options{}, hook("slow", func(ctx context.Context) error { return sleep.For(ctx, 8990*time.Millisecond) }))
		_, err := s.stop()
		expect.NoError(t, err)
		s.reports(t, `"outcome":"abandoned"`, `"abandoned":1`)
		down.SetError(nil)
		expect.NoError(t, forgotten.OnShutdown(t.Context()))
	})
}
