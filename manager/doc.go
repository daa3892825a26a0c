// Package manager is controller-runtime's manager with a shutdown that ends before
// SIGKILL, and says what did not finish.
//
// [New] takes the place of ctrl.NewManager. At the signal, readiness fails, hooks
// start, runnables are cancelled and servers finish their requests, all at the
// same time. The lease is handed over as soon as the leader's work has stopped.
// Queues close after everything that could send to them. Caches, probes and
// metrics stop last.
//
// All of this has one time limit, the ceiling, a little below the Pod's grace
// period. Whatever has not finished by then is named in the log, in the error from
// Start, and in the Pod's termination message.
package manager
