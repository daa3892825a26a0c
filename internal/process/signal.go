package process

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

var signalled atomic.Bool

// Signalled reports whether [Signal] has ended. It installs no handler.
func Signalled() bool { return signalled.Load() }

// Signal returns a context that ends at the first SIGTERM or Ctrl-C. A second
// Ctrl-C exits with code 130. Every call returns the same context.
var Signal = sync.OnceValue(func() context.Context {
	// Ctrl-C also ends the program that reads the log, as in "server | tee". Go would
	// die of the next log line, before its cleanup. With this the write only fails.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx, cancel := context.WithCancel(context.Background())
	incoming := make(chan os.Signal, 8)
	signal.Notify(incoming, os.Interrupt, syscall.SIGTERM)
	go func() {
		interrupted := false
		for s := range incoming {
			signalled.Store(true)
			cancel()
			if s == os.Interrupt && interrupted {
				os.Exit(130)
			}
			interrupted = interrupted || s == os.Interrupt
		}
	}()
	survivePairedHangup(ctx)
	return ctx
})

// pairWait is how long a SIGHUP waits for a SIGTERM that was sent together with it.
const pairWait = 100 * time.Millisecond

// survivePairedHangup makes SIGHUP harmless once the process is stopping. systemd
// can send it right behind SIGTERM, and the two then arrive in either order, so it
// must be caught from the start. One that comes alone is raised again, so that it
// still ends the process. A program that handles SIGHUP itself gets the first one twice.
func survivePairedHangup(stopping context.Context) {
	if signal.Ignored(syscall.SIGHUP) {
		return
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		<-hangups
		select {
		case <-stopping.Done():
		case <-time.After(pairWait):
			signal.Stop(hangups)
			if self, err := os.FindProcess(os.Getpid()); err == nil {
				_ = self.Signal(syscall.SIGHUP) // A process may always signal itself.
			}
		}
	}()
}
