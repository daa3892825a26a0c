// Package window is the shutdown engine behind the manager, the server and the
// flush package. A [Window] opens at the signal, or at a failure, and ends when
// its last participant does, or at the ceiling.
//
//	            Stopping      DelayOver    drained    quiet          Live ends
//	hooks       | run ================================>|                 |
//	runnables   | cancelled, awaited ======>|          |                 |
//	servers     | accept ======| finish ===>|          |                 |
//	lease       | released after leader-only work ======================>|
//	queues      | deliver, accept =====================| close, deliver >|
//	caches      | live ................................................| stop
//
// Each phase is a channel that closes once. [Window.Run] reads from top to
// bottom in the order of this diagram.
//
// Locks are taken in the order process, Window; neither is held while a
// participant's code runs.
package window
