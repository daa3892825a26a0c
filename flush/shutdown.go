package flush

import (
	"context"
	"sync/atomic"

	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// AppShutdown is application state that knows how to drain itself.
type AppShutdown interface {
	// OnShutdown is called at the signal, beside the drain, so requests may
	// still be using the state: see [AfterDrain]. ctx ends at the ceiling, the
	// time limit of the whole shutdown. It can end before its deadline, if the Pod
	// turns out to have less time, or an [AfterFlush] hook is waiting.
	//
	// It is called once for each server or [Runnable] that holds the state (see
	// [Once]), and not at all when serving ends without a signal.
	//
	// If the state also has a Start method, and is run by the manager or serve.Run,
	// OnShutdown is called once, when Start has returned. If Start was never called,
	// neither is OnShutdown. So Start must end with its context. If you give the state
	// as a hook too, give the same pointer.
	OnShutdown(ctx context.Context) error
}

// ShutdownFunc is a function that is an [AppShutdown].
type ShutdownFunc func(ctx context.Context) error

// OnShutdown calls f.
func (f ShutdownFunc) OnShutdown(ctx context.Context) error { return f(ctx) }

// NoState is the state of a server that has nothing to clean up.
type NoState struct{}

// OnShutdown does nothing.
func (NoState) OnShutdown(context.Context) error { return nil }

// Once guards state that several servers hold. The first call runs the cleanup;
// later ones wait for its result, or for the end of their own context.
func Once(state AppShutdown) AppShutdown {
	return &once{Wrapper: window.Wrapper{Inner: state}, done: make(chan struct{})}
}

type once struct {
	window.Wrapper
	called atomic.Bool
	done   chan struct{}
	err    error
}

func (o *once) OnShutdown(ctx context.Context) error {
	if !o.called.Swap(true) {
		guard.Run(func() error { return window.CleanUp(ctx, o.Inner) }, func(err error) {
			o.err = err
			close(o.done)
		})
	}
	if err := await(ctx, o.done); err != nil {
		return err
	}
	return o.err
}

// AfterDrain puts off the cleanup of what requests and reconciles still use or
// change, such as a tracer, until [Drained]. A drain that takes too long is cut, so
// that the cleanup still gets its turn. For what hooks or sinks use too, see [AfterFlush].
func AfterDrain(state AppShutdown) AppShutdown {
	return &afterDrain{window.Wrapper{Inner: state}}
}

type afterDrain struct{ window.Wrapper }

func (a *afterDrain) OnShutdown(ctx context.Context) error { return window.AfterDrain(ctx, a.Inner) }

// AfterFlush puts off the cleanup of what hooks and sinks still use, such as a
// connection pool, until all other hooks have returned and the queues have closed.
// If they take too long they are cut, so that the cleanup still gets its turn.
//
// In a hook, the result's OnShutdown returns at once, and the shutdown runs the
// cleanup later. Anywhere else it runs the cleanup itself.
func AfterFlush(state AppShutdown) AppShutdown {
	return &afterFlush{window.Wrapper{Inner: state}}
}

type afterFlush struct{ window.Wrapper }

func (a *afterFlush) OnShutdown(ctx context.Context) error { return window.AfterFlush(ctx, a.Inner) }

// Drained returns a channel that, in a hook, is closed once servers, runnables,
// their goroutines and the backends have ended, or have been cut. Wait for ctx too.
// Outside a hook the channel is closed already.
func Drained(ctx context.Context) <-chan struct{} { return window.Drained(ctx) }

// await waits for done, and prefers it to the end of ctx.
func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	default:
		return ctx.Err()
	}
}
