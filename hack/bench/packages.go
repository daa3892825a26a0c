package main

// packageScenarios run the Go benchmarks that the packages keep beside their tests.
var packageScenarios = []scenario{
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
			{"median-ms", "serve.HTTP: time from the last handler to the return, ms", "%.2f", atMost(1)},
		}},
		goBenchmark{"webhookserver", "Exit", 7, []metricRow{
			{"median-ms", "Webhook: time from the last handler to the return, ms", "%.2f", atMost(1)},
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
	{"go", 5, goBenchmarks(
		goBenchmark{"internal/window", "Go", 501, []metricRow{
			{"x-bare-go", "flush.Go: cost, times that of a go statement", "%.2f", atMost(3)},
		}},
		goBenchmark{"internal/window", "GoLeavesNothing", 1, []metricRow{
			// The smallest allocation that could be kept for each has 8 bytes.
			{"bytes-left/goroutine", "flush.Go: bytes left by each of 1,000,000", "%.2f", atMost(1)},
		}},
	)},
	{"send", 20, goBenchmarks(
		goBenchmark{"flush", "Send", 101, []metricRow{
			{"send/chan", "Send: cost, times that of a channel send", "%.2f", atMost(2)},
			// Send itself allocates nothing. What is left is the share of each batch.
			{"allocs/send", "Send: allocations", "%.2f", atMost(0.1)},
		}},
	)},
	{"sync", 80, goBenchmarks(
		goBenchmark{"hack/peers", "Sync64Senders", 9, []metricRow{
			{"x-bbolt", "Sync, 64 senders: messages a second, times those of bbolt", "%.1f", atLeast(4)},
			{"x-tuned-bbolt", "The same, with bbolt's batch size set to 64", "%.1f", nil},
		}},
		goBenchmark{"hack/peers", "Sync1Sender", 5, []metricRow{
			{"x-put", "Sync, 1 sender: cost, times that of a Put", "%.2f", atMost(1.5)},
			{"x-bbolt", "Sync, 1 sender: messages a second, times those of bbolt", "%.2f", nil},
		}},
	)},
	{"backlog", 35, goBenchmarks(
		goBenchmark{"flush", "Drain", 21, []metricRow{
			{"100k/10k", "Time to deliver 100,000 messages, times that of 10,000", "%.1f", atMost(12)},
		}},
		goBenchmark{"flush", "Backlog", 5, []metricRow{
			{"time-100k/10k", "The same, through the store", "%.1f", atMost(12)},
			{"memory-100k/10k", "Memory for 100,000 saved messages, times that for 10,000", "%.1f", atMost(12)},
		}},
		goBenchmark{"flush", "Outage", 1, []metricRow{
			{"blobs", "Blobs in the store after an hour of outage", "%.0f", atMost(100)},
			{"MiB-written", "Written to the store in that hour, MiB", "%.1f", atMost(20)},
		}},
	)},
	{"park", 15, goBenchmarks(
		goBenchmark{"flush/secretstore", "Park", 9, []metricRow{
			{"x-bare", "Time to park 10,000 messages, times that of bare Secrets", "%.2f", atMost(3)},
			{"worst-park-ms", "The longest time to park them, ms", "%.0f", atMost(1000)},
		}},
	)},
	{"watchdog", 175, goBenchmarks(
		goBenchmark{"cmd/manager", "TenThousandPods", 1, []metricRow{
			{"peak-MiB", "Watchdog: peak memory with 10,000 Pods, MiB", "%.0f", atMost(128)},
		}},
		goBenchmark{"cmd/manager", "HundredThousandPods", 1, []metricRow{
			{"growth-ratio", "Watchdog: memory for 100,000 Pods, times that for 10,000", "%.1f", atMost(10)},
		}},
		// A ratio of 1 is linear, and 10 is quadratic.
		goBenchmark{"internal/watchdog/webhook/v1", "Admission", 5, []metricRow{
			{"per-byte-ratio", "Watchdog: time for a byte of 3 MB, times one of 300 kB", "%.2f", atMost(2)},
		}},
	)},
}
