// Package manager is controller-runtime's manager with a shutdown that fits the
// Pod's grace period and accounts for itself.
//
// [New] takes the place of ctrl.NewManager. At the signal, readiness fails, hooks
// start, runnables are cancelled and servers drain, all at once and under one
// ceiling. The lease is handed over as soon as leader-only work has stopped.
// Queues close after everything that could send to them, and caches, probes and
// metrics last. Whatever does not finish is named in the log, in the error from
// Start, and in the Pod's termination message.
package manager
