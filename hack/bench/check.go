package main

// checkScenarios judge the Go benchmarks of lastcall check.
var checkScenarios = []scenario{}
