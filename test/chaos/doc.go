// Package chaos tests that saved messages pass safely between real processes, on
// both stores. The processes suffer signals, kills at each step, sinks that fail or
// refuse, and stores that are slow or fail.
//
// The seed fixes each process's plan and faults, though not their interleaving:
//
//	go test -race ./test/chaos -args -seed 7
package chaos
