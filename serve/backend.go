package serve

import "github.com/lastcall-k8s/lastcall/internal/window"

// Backend makes part run until the other servers, loops and goroutines have ended,
// because they use it: a gRPC server behind a gateway, a worker that handlers feed.
// It works with mgr.Add too, on every replica.
//
// All backends stop together, before the AfterDrain hooks. If the others take too long,
// they are cut, so that the backends still have time. [Stopping] is closed at the signal
// in a backend server too, so that a stream through the gateway can end.
func Backend(part Runnable) Runnable { return window.Backend{Inner: part} }
