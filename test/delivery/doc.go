// Package delivery tests the built-in sinks on a real queue, with both stores and a
// fake clock. It shows that the queue finds out whose fault an answer is.
package delivery
