package destination

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcall-k8s/lastcall/cmd/internal/watchdog/incident"
	"github.com/lastcall-k8s/lastcall/internal/testutil/expect"
)

func killIn(workload string) incident.Incident {
	return incident.Incident{
		ID: workload, Reason: incident.GracePeriodExceeded, Namespace: "shop", Text: "advice for " + workload,
		Workload: incident.Workload{Kind: "Deployment", Name: workload},
	}
}

func TestAChatHearsTheAdviceOnceAndThenACount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lines := make(chan string, 100)
		f := newFolder(func(text string) bool { lines <- text; return true })
		after := func(d time.Duration, want ...string) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			var got []string
			for len(lines) > 0 {
				got = append(got, <-lines)
			}
			if !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		for range 11 {
			f.add(killIn("web"))
		}
		f.add(killIn("db"))
		after(0, "advice for web", "advice for db")
		after(foldPeriod - time.Second)
		overran := killIn("web")
		overran.Reason = incident.ShutdownOverran
		f.add(overran)
		after(time.Second, "Deployment shop/web: 11 more container(s) did not stop cleanly since the last message (10 GracePeriodExceeded, 1 ShutdownOverran).")
		expect.Equal(t, "workloads remembered", len(f.folds), 0)

		f.add(killIn("web"))
		f.add(killIn("web"))
		after(0, "advice for web")
		expect.NoError(t, f.OnShutdown(t.Context()))
		after(0, "Deployment shop/web: 1 more container(s) did not stop cleanly since the last message (1 GracePeriodExceeded).")
		after(time.Hour)
	})
}

func TestPastItsBoundTheFolderPassesEverythingOn(t *testing.T) {
	var sent int
	f := newFolder(func(string) bool { sent++; return true })
	for n := range maxFolds + 5 {
		f.add(killIn(fmt.Sprint(n)))
	}
	expect.Equal(t, "workloads remembered", len(f.folds), maxFolds)
	expect.NoError(t, f.OnShutdown(t.Context()))
	expect.Equal(t, "lines", sent, maxFolds+5)
}
