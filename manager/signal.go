package manager

import (
	"context"

	"github.com/lastcall-k8s/lastcall/internal/process"
)

// SetupSignalHandler returns a context that ends at the first SIGTERM or Ctrl-C.
// A repeated SIGTERM is harmless, unlike with controller-runtime's handler, and so is
// a SIGHUP that follows it. A second Ctrl-C exits with code 130. A log pipe that has
// closed no longer ends the process. Every call returns the same context, which is
// also serve.Signal's.
func SetupSignalHandler() context.Context { return process.Signal() }
