package main

// checkScenarios judge the Go benchmarks of lastcall check.
var checkScenarios = []scenario{
	{"check", 65, goBenchmarks(
		goBenchmark{"cmd/lastcall", "Load", 1, []metricRow{
			{"requests/s", "lastcall check: requests a second, at --rate 2000", "%.0f", atLeast(2000)},
			{"peak-MiB", "lastcall check: peak memory at that rate, MiB", "%.0f", atMost(100)},
			// Keeping 50 bytes for each request would exceed this limit.
			{"memory-40s/8s", "lastcall check: memory after 80,000 requests, times that after 16,000", "%.2f", atMost(1.2)},
		}},
		goBenchmark{"cmd/lastcall", "DefaultCheck", 3, []metricRow{
			{"worst-seconds", "lastcall check: longest check of a program that stops at once, s", "%.1f", atMost(6)},
		}},
	)},
}
