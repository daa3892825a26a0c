package serve

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/guard"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// Custom drains a server of any other kind, such as fasthttp or HTTP/3. run serves
// until shutdown is called, which happens once, after the drain delay. The drain
// ends when both have returned. ctx ends when the drain is cut.
//
// It is a failure if run returns before the signal, or if shutdown returns an error.
// What run returns after the call of shutdown is ignored. A blank name or a nil
// function is an error from Add, Run or Start.
//
// [Stopping] and flush.Go recognise the contexts of its requests as they do for [GRPC].
func Custom(name string, run func() error, shutdown func(ctx context.Context) error) *Server {
	if run == nil || shutdown == nil {
		return newServer(name, nil, errors.New("it needs both a run and a shutdown function"))
	}
	return newServer(name, &customSteps{
		run: run, shutdown: shutdown,
		started: make(chan start, 1), returned: make(chan struct{}), closed: make(chan struct{}),
	}, nil)
}

// headStart is the least time between the calls of run and shutdown. Many servers
// miss a shutdown that comes before they listen, and then serve for ever.
const headStart = 50 * time.Millisecond

// customSteps implements [window.ServerSteps].
type customSteps struct {
	run      func() error
	shutdown func(context.Context) error

	started          chan start
	returned, closed chan struct{}
	awaited          atomic.Pointer[string] // what Drain is waiting for, if anything
}

// start is what Serve passes on to Drain.
type start struct {
	ctx context.Context
	at  time.Time
}

func (*customSteps) Listen() (net.Addr, error) { return nil, nil }

func (c *customSteps) Serve(ctx context.Context) error {
	defer close(c.returned)
	window.AdoptRequests(ctx)
	c.started <- start{ctx, time.Now()}
	err := c.run()
	if err == nil && !window.IsStopping(ctx) {
		return errors.New("its run function returned before the signal, and must serve until shutdown is called")
	}
	return err
}

func (c *customSteps) Drain(time.Time) error {
	started := <-c.started
	select {
	case <-time.After(time.Until(started.at.Add(headStart))):
	case <-c.returned:
	case <-c.closed:
	}

	defer c.awaited.Store(nil)
	c.awaited.Store(new("its shutdown function has not returned"))
	result := make(chan error, 1)
	go guard.Run(func() error { return c.shutdown(started.ctx) }, func(err error) { result <- err })
	var err error
	select {
	case <-c.closed:
		return nil
	case err = <-result:
		if started.ctx.Err() != nil { // The cut is reported as an overrun.
			return nil
		}
	}

	c.awaited.Store(new("its run function has not returned"))
	select {
	case <-c.returned:
	case <-c.closed:
	}
	return err
}

func (c *customSteps) Close() { close(c.closed) }

func (c *customSteps) InFlight() string {
	if awaited := c.awaited.Load(); awaited != nil {
		return *awaited
	}
	return ""
}
