// Package flush is how application state drains itself at shutdown.
//
// State implements [AppShutdown], and goes to a server (package webhookserver)
// or, through [NewRunnable], to a manager. Its hook runs when the signal
// arrives, beside the drain and under the same ceiling.
//
// A [Queue] is ready-made state for outgoing messages. It delivers them to a
// [Sink] in the background, stays open until everything that could send has
// stopped, and reports whatever it loses. With a [Store], the next process
// delivers what this one could not, and [Queue.Sync] makes messages safe from a
// kill. The sinks and stores are in the packages below.
//
// With the build tag nokube, the package links nothing of Kubernetes.
//
// "The signal" is the cancellation of the context given to Start.
package flush
