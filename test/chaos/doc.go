// Package chaos tests the hand-over of parked messages between real processes,
// under signals, sink outages and store errors, on both stores.
//
// The seed fixes each process's plan and faults, though not their interleaving:
//
//	go test -race ./test/chaos -args -seed 7
package chaos
