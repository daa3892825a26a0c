// Package window is the one shutdown engine behind every public package. A
// [Window] is one shutdown. It opens at the signal, or at a failure, and ends
// when its last participant has ended, or at the ceiling.
//
// Start reading at [Window.Run], which holds the whole order under its diagram.
// The other files each give it one thing:
//
//	state.go      what opens the window, and what a failure leads to
//	clock.go      the limits, and the timers that follow from them
//	roster.go     who is still running, and how each one ended
//	server.go     the steps of a server
//	holders.go    which window closes which queue
//	forgotten.go  the queues that no window closes
//	result.go     the account that Start returns and logs
//
// Locks are taken in the order holders, Window, and then clock or roster. None is
// held while a user's code runs.
//
// The package imports nothing of Kubernetes, so that a plain service need not.
package window
