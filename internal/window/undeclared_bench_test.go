//go:build unix

package window_test

import (
	"context"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"

	"github.com/lastcall-k8s/lastcall/internal/budget"
	"github.com/lastcall-k8s/lastcall/internal/testutil/stats"
	"github.com/lastcall-k8s/lastcall/internal/window"
)

// park starts n goroutines that wait until release is called. They have 30 different
// stacks of up to 30 frames, as those of an operator do.
func park(n int) (release func()) {
	var begun, ended sync.WaitGroup
	gate := make(chan struct{})
	begun.Add(n)
	for i := range n {
		ended.Go(func() { descend(i%30, func() { begun.Done(); <-gate }) })
	}
	begun.Wait()
	return func() { close(gate); ended.Wait() }
}

//go:noinline
func descend(depth int, f func()) {
	if depth > 0 {
		descend(depth-1, f)
	} else {
		f()
	}
}

// stopServer runs a window whose server calls serve, and returns when the window was
// signalled. A passive server's goroutines are not looked for.
func stopServer(passive bool, serve func()) (signalled time.Time) {
	signal, send := context.WithCancel(context.Background())
	w := window.New(window.Config{Budget: budget.Budget{Option: time.Minute}, Log: logr.Discard, Values: signal})
	w.Run(signal, func() {
		w.Go(w.UntilSignal(), window.Task{Kind: window.Server, Passive: passive, Run: func(context.Context) error {
			serve()
			signalled = time.Now()
			send()
			return nil
		}})
	})
	return signalled
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func BenchmarkLookAtACleanExit(b *testing.B) {
	defer park(300)()
	var with, without []float64
	for b.Loop() {
		with = append(with, milliseconds(time.Since(stopServer(false, func() {}))))
		without = append(without, milliseconds(time.Since(stopServer(true, func() {}))))
	}
	b.ReportMetric(stats.Median(with)-stats.Median(without), "ms-added")
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkWaitForGoroutines leaves 10,000, and one more that ends every 10 ms, so
// that the census is never at rest.
func BenchmarkWaitForGoroutines(b *testing.B) {
	const span = 5 * time.Second
	var shares, lags []float64
	for b.Loop() {
		var lastEnded time.Time
		var ended sync.WaitGroup
		stopServer(false, func() {
			release := park(10_000)
			for wait := time.Duration(0); wait < span; wait += 10 * time.Millisecond {
				go descend(1, func() { time.Sleep(wait) })
			}
			ended.Go(func() {
				before := cpuTime(b)
				time.Sleep(span)
				shares = append(shares, float64(cpuTime(b)-before)/float64(span))
				release()
				lastEnded = time.Now()
			})
		})
		exit := time.Now()
		ended.Wait()
		lags = append(lags, milliseconds(exit.Sub(lastEnded)))
	}
	b.ReportMetric(stats.Median(shares), "cores")
	b.ReportMetric(stats.Median(lags), "ms-to-exit")
}
