package main

// windowScenarios judge the Go benchmarks of the shutdown window.
var windowScenarios = []scenario{
	{"go", 5, goBenchmarks(
		goBenchmark{"internal/window", "Go", 501, []metricRow{
			{"x-bare-go", "flush.Go: cost, times that of a go statement", "%.2f", atMost(3)},
		}},
		goBenchmark{"internal/window", "GoLeavesNothing", 1, []metricRow{
			// The smallest allocation that could be kept for each has 8 bytes.
			{"bytes-left/goroutine", "flush.Go: bytes left by each of 1,000,000", "%.2f", atMost(1)},
		}},
	)},
}
