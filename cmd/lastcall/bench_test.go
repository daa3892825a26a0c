//go:build linux || darwin

package main

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

// build returns the real command, which is far smaller than the test binary.
func build(b *testing.B) string {
	path := filepath.Join(b.TempDir(), "lastcall")
	if output, err := exec.CommandContext(b.Context(), "go", "build", "-o", path, ".").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, output)
	}
	return path
}

// BenchmarkDefaultCheck times a check of a program that stops at once.
func BenchmarkDefaultCheck(b *testing.B) {
	command := build(b)
	var worst time.Duration
	for b.Loop() {
		in := prepare(b, "check --url http://$ADDR/ "+server+"-flaw no-delay")
		in.Path = command
		began := time.Now()
		in.finish(b).expectExit(b, 1)
		worst = max(worst, time.Since(began))
	}
	b.ReportMetric(worst.Seconds(), "worst-seconds")
}

// BenchmarkLoad sends 2,000 requests a second for 40 s: 2 s before the deletion, and
// 38 s during the lag. A check that cannot keep the rate fails it.
func BenchmarkLoad(b *testing.B) {
	command := build(b)
	for b.Loop() {
		in := prepare(b, "check --output json --url http://$ADDR/{id} --rate 2000 --lag 38 --pre-stop 38 --grace-period 60 "+server)
		in.Path = command
		began := time.Now()
		expect.NoError(b, in.Start())
		var early, peak float64
		for ; time.Since(began) < 40*time.Second; time.Sleep(250 * time.Millisecond) {
			if peak = max(peak, residentMiB(b, in.Process.Pid)); time.Since(began) < 8*time.Second {
				early = peak
			}
		}
		in.finish(b).expectExit(b, 0)
		b.ReportMetric(float64(in.result(b).Requests.Sent)/40, "requests/s")
		b.ReportMetric(peak, "peak-MiB")
		b.ReportMetric(peak/early, "memory-40s/8s")
	}
}

func residentMiB(b *testing.B, pid int) float64 {
	output, err := exec.CommandContext(b.Context(), "ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
	expect.NoError(b, err)
	return expect.Must(strconv.ParseFloat(strings.TrimSpace(string(output)), 64)) / 1024
}
