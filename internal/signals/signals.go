// Package signals turns SIGTERM and Ctrl-C into the end of a context.
package signals

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
)

var received atomic.Bool

// Received reports whether [Context] has ended. It installs no handler.
func Received() bool { return received.Load() }

// Context returns a context that ends at the first SIGTERM or Ctrl-C. A second
// Ctrl-C exits with code 130. Every call returns the same context.
var Context = sync.OnceValue(func() context.Context {
	// Ctrl-C also ends the program that reads the log, as in "server | tee". Go would
	// die of the next log line, before its cleanup. With this the write only fails.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx, cancel := context.WithCancel(context.Background())
	incoming := make(chan os.Signal, 8)
	signal.Notify(incoming, os.Interrupt, syscall.SIGTERM)
	go func() {
		interrupted := false
		for s := range incoming {
			received.Store(true)
			cancel()
			if s == os.Interrupt && interrupted {
				os.Exit(130)
			}
			interrupted = interrupted || s == os.Interrupt
		}
	}()
	return ctx
})
