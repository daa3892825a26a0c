// Package flush is how application state drains itself at shutdown.
//
// State implements [AppShutdown], and goes to a server (package webhookserver)
// or, through [NewRunnable], to a manager. Its hook runs when the signal
// arrives, beside the drain and under the same ceiling.
//
// A [Queue] is ready-made state for outgoing messages. It delivers them to a
// [Sink] in the background, stays open until everything that could send has
// stopped, hands what it cannot deliver to the next pod through a [Store], and
// reports whatever it loses. The sinks and stores are in the packages below.
//
// "The signal" is the cancellation of the context given to Start.
package flush
