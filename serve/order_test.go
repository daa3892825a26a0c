package serve_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/flush/flushtest"
	"github.com/lastcall-k8s/lastcall/internal/sleep"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/memnet"
	"github.com/lastcall-k8s/lastcall/serve"
)

// diary notes when things happen, to a tenth of a second.
type diary struct {
	began time.Time
	mu    sync.Mutex
	lines []string
}

func newDiary() *diary { return &diary{began: time.Now()} }

func (d *diary) note(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lines = append(d.lines, fmt.Sprint(name, " ", time.Since(d.began).Truncate(100*time.Millisecond)))
}

// step returns a cleanup that notes when it runs, if its context is live.
func (d *diary) step(name string) flush.ShutdownFunc {
	return func(ctx context.Context) error {
		if ctx.Err() == nil {
			d.note(name)
		}
		return nil
	}
}

// loop returns a runnable that notes when it is cancelled, and then takes a while.
func (d *diary) loop(name string, takes time.Duration) loop {
	return func(ctx context.Context) error {
		<-ctx.Done()
		d.note(name)
		return sleep.For(context.WithoutCancel(ctx), takes)
	}
}

func (d *diary) reads(t *testing.T, want string) {
	t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	expect.Equal(t, "the order", strings.Join(d.lines, ", "), want)
}

// stuckServer returns a server that will have a request which ignores its context.
func stuckServer(name string) *serve.Server {
	listener := memnet.Listen()
	client := http.Client{Transport: &http.Transport{DialContext: listener.DialContext}}
	go client.Get("http://service.invalid/") //nolint:errcheck // It gets no answer.
	return serve.HTTP(name, &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Hour) })}, listener)
}

// With a grace period of 11 s the ceiling is 10 s, and the reserve 2 s.
var elevenSeconds = serve.Options{GracePeriod: 11 * time.Second}

func TestNoStragglerStarvesWhatComesLater(t *testing.T) {
	type parts = []serve.Runnable
	tracer := func(d *diary) serve.Runnable { return flush.NewRunnable("tracer", flush.AfterDrain(d.step("tracer"))) }
	journal := func(d *diary) serve.Runnable {
		return flush.NewRunnable("journal", flush.AfterFlush(d.step("journal")))
	}
	for name, tc := range map[string]struct {
		parts     func(*diary) parts
		want, err string
	}{
		"nothing waits":   {func(*diary) parts { return parts{stuckServer("web")} }, "exit 10s", `server "web" did not finish within 10s`},
		"a stuck request": {func(d *diary) parts { return parts{stuckServer("web"), tracer(d)} }, "tracer 8s, exit 8s", `server "web" did not finish within 8s`},
		"a deaf loop": {
			func(d *diary) parts { return parts{loop(deaf), serve.Backend(d.loop("backend", 0)), tracer(d)} },
			"backend 8.1s, tracer 8.1s, exit 8.1s", `"serve_test.deaf" did not finish within 8s`,
		},
		"a deaf backend": {
			func(d *diary) parts { return parts{serve.Backend(loop(deaf)), tracer(d)} }, "tracer 8.6s, exit 8.6s", "within 8.5s",
		},
		"a deaf hook": {func(d *diary) parts { return parts{hook("deaf", deaf), journal(d)} }, "journal 9.1s, exit 9.1s", `hook "deaf" did not finish within 9s`},
		"a chat that is down": {func(d *diary) parts {
			sink := &flushtest.Sink[string]{}
			sink.SetDelay(time.Hour)
			alerts := newAlerts(sink)
			_ = alerts.Send("lost")
			return parts{alerts, journal(d)}
		}, "journal 9s, exit 9s", "1 message(s) abandoned"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDiary()
				_, err := startService(t, elevenSeconds, tc.parts(d)...).stop()
				d.note("exit")
				expect.Error(t, err, tc.err)
				// A server returns as soon as it is cut. Anything else is given a moment.
				d.reads(t, tc.want)
				time.Sleep(time.Hour)
			})
		})
	}
}

func TestBackendsStopAfterWhatUsesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDiary()
		inner, _, callInner := inMemory(http.NotFoundHandler())
		s := afterRequests(t, 1, func(*http.Request) {
			go func() {
				time.Sleep(3 * time.Second)
				d.note(fmt.Sprint("call ", callInner()))
			}()
		}, serve.Backend(inner), serve.Backend(d.loop("worker", time.Second)), d.loop("loop", 2*time.Second),
			flush.NewRunnable("tracer", flush.AfterDrain(d.step("tracer"))))
		s.stopsAfter(t, 4*time.Second)
		d.reads(t, "loop 0s, call 404 3s, worker 3s, tracer 4s")
	})
}

func TestABackendThatFailsWhileItIsNeededIsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := func() error { time.Sleep(time.Second); return errCommit }
		_, err := startService(t, serve.Options{}, newDiary().loop("front", 2*time.Second),
			serve.Backend(serve.Custom("store", run, func(context.Context) error { return nil }))).stop()
		expect.Error(t, err, `server "store": commit failed`)
	})
}

func TestTwoServersInOneRunnableAreBothNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := stuckServer("first"), stuckServer("second")
		_, err := startService(t, serve.Options{}, loop(func(ctx context.Context) error {
			done := make(chan error)
			go func() { done <- first.Start(ctx) }()
			return errors.Join(second.Start(ctx), <-done)
		})).stop()
		expect.Error(t, err, `server "first" did not finish`, `server "second" did not finish`)
		expect.Equal(t, "cut requests", strings.Count(err.Error(), "1 request(s)"), 2)
		time.Sleep(time.Hour)
	})
}

// batcher has both Start and OnShutdown.
type batcher struct {
	loop
	flush.ShutdownFunc
}

func TestOnShutdownFollowsStart(t *testing.T) {
	type parts = []serve.Runnable
	for name, tc := range map[string]struct {
		parts func(*batcher) parts
		want  string
	}{
		"alone":         {func(b *batcher) parts { return parts{b} }, "start 0s, save 2s"},
		"as a hook too": {func(b *batcher) parts { return parts{flush.NewRunnable("rows", b), b} }, "start 0s, save 2s"},
		"as two hooks too": {func(b *batcher) parts {
			return parts{b, flush.NewRunnable("a", flush.Once(b)), flush.NewRunnable("b", b)}
		}, "start 0s, save 2s"},
		"as a later hook": {func(b *batcher) parts {
			return parts{b, flush.NewRunnable("rows", flush.AfterFlush(b)), hook("slow", func(ctx context.Context) error { return sleep.For(ctx, 5*time.Second) })}
		}, "start 0s, save 5s"},
		"as a backend": {func(b *batcher) parts {
			return parts{serve.Backend(b), newDiary().loop("front", time.Second)}
		}, "start 1s, save 3s"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDiary()
				_, err := startService(t, serve.Options{}, tc.parts(&batcher{d.loop("start", 2*time.Second), d.step("save")})...).stop()
				expect.NoError(t, err)
				d.reads(t, tc.want)
			})
		})
	}
}

func TestOnShutdownOfARunnableNeedsTheSignal(t *testing.T) {
	for runHooks, want := range map[bool]string{false: "start 0s", true: "start 0s, save 0s"} {
		synctest.Test(t, func(t *testing.T) {
			d := newDiary()
			s := startService(t, serve.Options{RunHooksOnFailure: runHooks}, &batcher{d.loop("start", 0), d.step("save")},
				loop(func(context.Context) error { return errCommit }))
			expect.Error(t, <-s.done, "commit failed")
			d.reads(t, want)
		})
	}
}

func TestAHookThatEndsBeforeTheLastRequestIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		web, _, get := inMemory(http.NotFoundHandler())
		d, alerts := newDiary(), newAlerts(&flushtest.Sink[string]{})
		s := startService(t, serve.Options{DrainDelay: new(2 * time.Second)}, web, hook("early", d.step("")),
			hook("queue", alerts.OnShutdown), flush.NewRunnable("late", flush.AfterDrain(d.step(""))))
		time.AfterFunc(time.Second, func() { get() })
		s.stopsAfter(t, 2*time.Second)
		expect.Equal(t, "lines", len(s.log.Lines("Requests were served after", `"hooks"=["early"]`)), 1)
	})
}

func TestAnErrorThatCannotBeReadIsAnErrorLikeAnyOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startService(t, serve.Options{},
			hook("nil", func(context.Context) error { return (*fs.PathError)(nil) }),
			hook("wrapped", func(ctx context.Context) error {
				flush.Go(ctx, "goroutine", func(context.Context) error { return (*fs.PathError)(nil) })
				return fmt.Errorf("saving: %w", (*fs.PathError)(nil))
			}))
		_, err := s.stop()
		expect.Error(t, err, `hook "nil"`, "*fs.PathError", `hook "wrapped": saving`)
		expect.Equal(t, "it matches another error", errors.Is(err, errCommit), false)
		s.reports(t, `{"name":"goroutine","kind":"goroutine","outcome":"failed"`)
	})
}

// stepError is not comparable when it holds an aggregate.
type stepError struct{ error }

func TestAnErrorThatCannotBeComparedIsReturnedOnce(t *testing.T) {
	for _, failure := range []error{aggregate{errCommit}, stepError{aggregate{errCommit}}} {
		synctest.Test(t, func(t *testing.T) {
			err := <-startService(t, serve.Options{}, loop(func(context.Context) error { return failure })).done
			expect.Error(t, err, `runnable "`)
			expect.Equal(t, "mentions", strings.Count(err.Error(), "commit failed"), 1)
		})
	}
}

func TestALoggerThatBlocksHoldsNothingPastTheCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		t.Setenv("LASTCALL_TERMINATION_LOG", filepath.Join(t.TempDir(), "missing", "report"))
		blocked := funcr.New(func(string, string) { <-t.Context().Done() }, funcr.Options{})
		d := newDiary()
		web, _, _ := inMemory(http.NotFoundHandler())
		signal, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := serve.Run(signal, serve.Options{Logger: blocked}, web, hook("fails", func(context.Context) error { return errCommit }),
			flush.NewRunnable("journal", flush.AfterFlush(d.step("journal"))))
		d.note("exit")
		expect.Error(t, err, "commit failed")
		d.reads(t, "journal 1s, exit 3s")
	})
}
