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
	{"undeclared", 3, goBenchmarks(
		goBenchmark{"internal/window", "LookAtACleanExit", 201, []metricRow{
			{"ms-added", "Looking for goroutines: ms added to a clean exit with 300", "%.2f", atMost(2)},
		}},
		goBenchmark{"internal/window", "WaitForGoroutines", 1, []metricRow{
			{"cores", "Waiting for 10,000 goroutines: cores used", "%.3f", atMost(0.2)},
			{"ms-to-exit", "Waiting for 10,000 goroutines: ms from the last one to the exit", "%.1f", atMost(100)},
		}},
	)},
}
