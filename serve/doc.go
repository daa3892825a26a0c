// Package serve stops the servers that a program has built itself without
// breaking a request, and runs the whole shutdown of a service that has no manager.
//
// [HTTP], [GRPC] and [Custom] wrap a server. Give the result to mgr.Add in an
// operator, or to [Run] in a plain service, together with its loops, hooks and queues.
//
// At the signal, a server goes on accepting for the drain delay, which is the time
// that a load balancer needs to notice the stop. Then it finishes the requests in
// flight. What is still running at the ceiling, the time limit of the whole
// shutdown, is cut and reported by name.
//
// The package imports nothing of Kubernetes, gRPC or Prometheus.
package serve
