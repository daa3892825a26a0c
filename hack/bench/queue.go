package main

// queueScenarios judge the Go benchmarks of the queue and its stores.
var queueScenarios = []scenario{
	{"send", 10, goBenchmarks(
		goBenchmark{"flush", "Send", 21, []metricRow{
			{"ns/send", "Send: cost, ns", "%.0f", nil},
			{"allocs/send", "Send: allocations, with those of the delivery", "%.1f", nil},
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
	{"backlog", 60, goBenchmarks(
		goBenchmark{"flush", "Drain", 9, []metricRow{
			{"100k/10k", "Time to deliver 100,000 messages, times that of 10,000", "%.1f", atMost(12)},
		}},
		goBenchmark{"flush", "Backlog", 5, []metricRow{
			{"time-100k/10k", "The same, through the store", "%.1f", atMost(12)},
			{"memory-100k/10k", "Memory for 100,000 saved messages, times that for 10,000", "%.1f", atMost(12)},
		}},
		goBenchmark{"flush", "SetAside", 5, []metricRow{
			{"time-100k/10k", "Time for 100,000 messages of which a tenth are set aside, times that for 10,000", "%.1f", atMost(12)},
			{"memory-100k/10k", "Memory for the same", "%.1f", atMost(12)},
		}},
		goBenchmark{"flush", "Healthy", 1, []metricRow{
			{"writes", "Writes to the store for 100,000 messages to a healthy destination", "%.0f", atMost(0)},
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
}
