// Package process holds what is one for each process, however many shutdowns
// run in it:
//
//	signal.go      SIGTERM and Ctrl-C
//	queue.go       the list of queues
//	holders.go     the running shutdowns, and which of them closes which queue
//	log.go         where a part logs if it was given no logger
//	ports.go       the ports that it listens on
//	goroutines.go  the goroutines that participants have started
//	adopters.go    the servers whose requests have no context of ours
//
// It observes, and stops nothing.
package process
