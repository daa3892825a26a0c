// Package peers measures a queue's Sync against other ways to keep a message safe.
// It is a module of its own so that bbolt is no dependency of the library.
//
//	go test -run '^$' -bench . -benchtime 5x
//
// The files go to TMPDIR, which must be on a disk for the figures to mean anything.
// The benchmark on Secrets needs KUBEBUILDER_ASSETS.
package peers
