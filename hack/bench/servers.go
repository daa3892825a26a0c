package main

// serverScenarios judge the Go benchmarks of the HTTP, gRPC and webhook servers.
var serverScenarios = []scenario{
	{"throughput", 190, goBenchmarks(
		goBenchmark{"serve", "HTTPThroughput", 25, []metricRow{
			{"throughput/bare", "serve.HTTP: throughput, times that of net/http", "%.3f", atLeast(0.98)},
			{"extra-allocs/request", "serve.HTTP: more allocations in a request", "%.1f", orLess(2)},
		}},
		goBenchmark{"webhookserver", "Admission", 45, []metricRow{
			{"throughput/stock", "Webhook: throughput, times that of stock", "%.3f", atLeast(0.98)},
			{"extra-allocs/request", "Webhook: more allocations in a request", "%.1f", orLess(2)},
		}},
	)},
	// This one needs valgrind. It shows what the figures above would be without noise.
	{"instructions", 150, goBenchmarks(
		goBenchmark{"serve", "HTTPInstructions", 1, []metricRow{
			{"instructions/bare", "serve.HTTP: the server's instructions for a request, times those of net/http", "%.3f", nil},
		}},
		goBenchmark{"webhookserver", "AdmissionInstructions", 1, []metricRow{
			{"instructions/stock", "Webhook: the server's instructions for a request, times those of stock", "%.3f", nil},
		}},
	)},
	{"broken", 30, goBenchmarks(
		goBenchmark{"serve", "HTTPBrokenPosts", 20, []metricRow{
			{"broken/stop", "serve.HTTP: POSTs broken in a stop, of 320", "%.2f", atMost(0)},
		}},
		goBenchmark{"webhookserver", "BrokenPosts", 5, []metricRow{
			{"broken/stop", "Webhook: POSTs broken in a stop, of 320", "%.2f", atMost(0)},
		}},
		goBenchmark{"serve", "GRPCStop", 5, []metricRow{
			{"failed-calls", "serve.GRPC: calls failed across the stops", "%.0f", atMost(0)},
		}},
	)},
	{"exit", 40, goBenchmarks(
		goBenchmark{"serve", "HTTPExit", 7, []metricRow{
			{"median-ms", "serve.HTTP: time from the last handler to the return, ms", "%.2f", atMost(3)},
		}},
		goBenchmark{"webhookserver", "Exit", 7, []metricRow{
			{"median-ms", "Webhook: time from the last handler to the return, ms", "%.2f", atMost(3)},
		}},
	)},
	{"connections", 115, goBenchmarks(
		// A growth of 1 is linear, and 5 is quadratic.
		goBenchmark{"serve", "HTTPOpenConnections", 7, []metricRow{
			{"growth", "serve.HTTP: cost of closing one of 5,000 connections, times one of 1,000", "%.2f", atMost(2)},
		}},
		goBenchmark{"internal/httpdrain", "StalledReaders", 3, []metricRow{
			{"cores", "Cores used while 1,000 clients do not read", "%.3f", atMost(0.05)},
		}},
		goBenchmark{"serve", "HTTPBehindAProxy", 5, []metricRow{
			{"reconnects/stop", "Reconnects of an HTTP/2 proxy in a stop", "%.1f", atMost(10)},
			{"failed/stop - bare-failed/stop", "Its failed requests of 4,800, more than with net/http", "%.1f", orLess(0)},
		}},
	)},
}
