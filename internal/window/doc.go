// Package window is the one shutdown engine behind every public package. A
// [Window] is one shutdown. It opens at the signal, or at a failure, and ends
// when its last participant has ended, or at the ceiling.
//
// Start reading at [Window.Run], which holds the whole order under its diagram.
// The other files each give it one thing:
//
//	state.go       what opens the window, and what a failure leads to
//	clock.go       the limits, and the timers that follow from them
//	cut.go         what happens when a turn's time is up
//	roster.go      who is still running, and how each one ended
//	server.go      the steps of a server
//	hooks.go       when hooks run
//	undeclared.go  the goroutines that participants leave behind
//	group.go       when the leader's work has ended
//	queues.go      closing the queues, and waiting for forgotten ones
//	result.go      the account that Start returns and logs
//
// Locks are taken in the order process, Window, and then clock or roster. None is
// held while a user's code runs.
//
// The package imports nothing of Kubernetes, so that a plain service need not.
package window
