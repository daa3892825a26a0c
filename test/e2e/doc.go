// Package e2e tests the shipped manifests on a real kubelet. The tests have the
// build tag e2e, and `make test-e2e` runs them; see docs/testing.md.
package e2e
