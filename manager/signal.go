package manager

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// SetupSignalHandler returns a context that ends at the first SIGTERM or Ctrl-C.
// A repeated SIGTERM is harmless, unlike with controller-runtime's handler. A
// second Ctrl-C exits with code 130. Every call returns the same context.
func SetupSignalHandler() context.Context { return signalContext() }

var signalContext = sync.OnceValue(func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		interrupted := false
		for received := range signals {
			cancel()
			if received == os.Interrupt && interrupted {
				os.Exit(130)
			}
			interrupted = interrupted || received == os.Interrupt
		}
	}()
	return ctx
})
