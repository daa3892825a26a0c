package main

// watchdogScenarios judge the Go benchmarks of the watchdog.
var watchdogScenarios = []scenario{
	{"watchdog", 175, goBenchmarks(
		goBenchmark{"cmd/manager", "TenThousandPods", 1, []metricRow{
			{"peak-MiB", "Watchdog: peak memory with 10,000 Pods, MiB", "%.0f", atMost(128)},
		}},
		goBenchmark{"cmd/manager", "HundredThousandPods", 1, []metricRow{
			{"growth-ratio", "Watchdog: memory for 100,000 Pods, times that for 10,000", "%.1f", atMost(10)},
		}},
		// A ratio of 1 is linear, and 10 is quadratic.
		goBenchmark{"cmd/internal/watchdog/webhook/v1", "Admission", 5, []metricRow{
			{"per-byte-ratio", "Watchdog: time for a byte of 3 MB, times one of 300 kB", "%.2f", atMost(2)},
		}},
	)},
}
