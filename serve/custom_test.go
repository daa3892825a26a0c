package serve_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/flush"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
	"github.com/lastcall-k8s/lastcall/internal/testutil/logtest"
	"github.com/lastcall-k8s/lastcall/serve"
)

// custom is a server whose run returns some time after the call of shutdown.
func custom(runGoesOn time.Duration, shutdown func(context.Context) error) *serve.Server {
	told := make(chan struct{})
	return serve.Custom("fast",
		func() error { <-told; time.Sleep(runGoesOn); return http.ErrServerClosed },
		func(ctx context.Context) error { close(told); return shutdown(ctx) })
}

func TestCustomIsShutDownAfterTheDelayAndAwaited(t *testing.T) {
	for _, runGoesOn := range []time.Duration{0, 3 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			s := startService(t, serve.Options{DrainDelay: new(2 * time.Second)}, custom(runGoesOn, func(ctx context.Context) error {
				time.Sleep(time.Second)
				return ctx.Err()
			}))
			took, err := s.stop()
			expect.NoError(t, err)
			expect.Equal(t, "took", took.Truncate(time.Millisecond), 2*time.Second+max(time.Second, runGoesOn))
		})
	}
}

func TestCustomIsCutAndNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := make(chan error, 1)
		took, err := startService(t, serve.Options{}, custom(0, func(ctx context.Context) error {
			<-ctx.Done()
			cause <- context.Cause(ctx)
			return ctx.Err()
		})).stop()
		expect.Error(t, err, `server "fast" did not finish`, "shutdown function has not returned")
		expect.Equal(t, "the cause", errors.Is(<-cause, flush.ErrCeilingExceeded), true)
		expect.Equal(t, "took", took.Truncate(time.Millisecond), 9*time.Second)
	})
	synctest.Test(t, func(t *testing.T) {
		_, err := startService(t, serve.Options{}, custom(time.Minute, func(context.Context) error { return nil })).stop()
		expect.Error(t, err, `server "fast" did not finish`, "run function has not returned")
		time.Sleep(time.Minute)
	})
}

func TestAFailureOfCustomIsReturned(t *testing.T) {
	stop := func(context.Context) error { return nil }
	for want, server := range map[string]func() *serve.Server{
		"port in use": func() *serve.Server {
			return serve.Custom("fast", func() error { return errors.New("port in use") }, stop)
		},
		"panic: no route": func() *serve.Server { return serve.Custom("fast", func() error { panic("no route") }, stop) },
		"returned before": func() *serve.Server { return serve.Custom("fast", func() error { return nil }, stop) },
		"needs both":      func() *serve.Server { return serve.Custom("fast", nil, stop) },
		"disk full":       func() *serve.Server { return custom(0, func(context.Context) error { return errors.New("disk full") }) },
		"panic: twice":    func() *serve.Server { return custom(0, func(context.Context) error { panic("twice") }) },
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, signal := context.WithTimeout(t.Context(), time.Minute)
				defer signal()
				expect.Error(t, serve.Run(ctx, serve.Options{Logger: new(logtest.Log).Logger()}, server()), `server "fast"`, want)
			})
		})
	}
}

func TestCustomGetsTimeToListenBeforeItsShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listening, told := make(chan struct{}, 1), make(chan struct{})
		server := serve.Custom("fast",
			func() error { time.Sleep(10 * time.Millisecond); listening <- struct{}{}; <-told; return nil },
			func(context.Context) error {
				if len(listening) > 0 {
					close(told)
				}
				return nil
			})
		_, err := startService(t, serve.Options{}, server).stop()
		expect.NoError(t, err)
	})
}
